"""Create, save and load a Hugging Face encoder in PyTorch, and the networks that are built on one.

An encoder's config records the tokenizer that it belongs to. A pinned encoder that cannot be loaded gives an
error that says what is wrong with its files.
"""

import pickle
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoConfig, AutoModel, BertConfig, PretrainedConfig, PreTrainedModel

from sortgate.errors import SortgateError
from sortgate.runtime.encoder import EMBEDDING, FrozenTokenizer
from sortgate.runtime.files import read_json
from sortgate.train.bert import MAX_WEIGHT_BYTES, kept_layers, require_reads
from sortgate.train.settings import EncoderSettings

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_EAGER_UP_TO_TOKENS = 512
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_LFS_POINTER = b"version https://git-lfs"


def initial_encoder(
    settings: EncoderSettings, pinned: Path, tokenizer: FrozenTokenizer, max_tokens: int
) -> PreTrainedModel:
    if settings.pin:
        with loading_explained():
            _require_exportable(config := pinned_config(pinned, settings.layers))
            encoder = pinned_encoder(pinned, config, tokenizer, max_tokens)
    else:
        assert settings.layers
        assert settings.width
        encoder = new_bert(settings.layers, settings.width, tokenizer.backend.get_vocab_size(), max_tokens)
    encoder.config.tokenizer_sha256 = tokenizer.sha256
    return encoder


def new_bert(layers: int, width: int, vocabulary_size: int, max_tokens: int) -> PreTrainedModel:
    config = BertConfig(
        vocab_size=vocabulary_size,
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=width // 32,
        intermediate_size=4 * width,
        max_position_embeddings=max_tokens,
    )
    _require_exportable(config)
    return AutoModel.from_config(config)


def load_encoder(folder: Path, tokenizer: FrozenTokenizer) -> PreTrainedModel:
    encoder = AutoModel.from_pretrained(folder, dtype=torch.float32)
    tokenizer.check(getattr(encoder.config, "tokenizer_sha256", None), f"The encoder in {folder}")
    return encoder


def prepare_for_training(
    encoder: PreTrainedModel, dropout: float, max_tokens: int, gradient_checkpointing: bool = False
) -> None:
    for module in encoder.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = dropout
    # Attention is SDPA. But on a CPU its backward pass is the slower one, and short sequences fit without it.
    if not torch.accelerator.is_available() and max_tokens <= _EAGER_UP_TO_TOKENS:
        encoder.set_attn_implementation("eager")
    if gradient_checkpointing:
        if not encoder.supports_gradient_checkpointing:
            raise SortgateError(
                f"A {encoder.config.model_type} encoder has no gradient_checkpointing. Unset it."
            )
        encoder.gradient_checkpointing_enable({"use_reentrant": False})


def pad(
    sequences: Sequence[Sequence[int]], value: int = 0, device: torch.device | None = None
) -> torch.Tensor:
    """Pad the sequences to the longest of them."""
    width = max(map(len, sequences))
    return torch.tensor(
        [[*sequence, *[value] * (width - len(sequence))] for sequence in sequences], device=device
    )


def attention_mask(sequences: Sequence[Sequence[int]], device: torch.device | None = None) -> torch.Tensor:
    return pad([[1] * len(sequence) for sequence in sequences], device=device)


class Network(nn.Module):
    """What a kind exports. `forward` takes `input_names` and an optional mask, and returns `output_names`."""

    encoder: PreTrainedModel
    top: nn.Module
    input_names: tuple[str, ...] = ("input_ids",)
    output_names: tuple[str, ...]


class Embedder(Network):
    """A frozen encoder, which gives the mean hidden state at length one."""

    output_names = (EMBEDDING,)

    def __init__(self, encoder: PreTrainedModel) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention: torch.Tensor | None = None) -> tuple[torch.Tensor]:
        hidden = self.encoder(input_ids, attention_mask=attention).last_hidden_state
        return (unit_length(mean_state(hidden, attention)),)


def mean_state(hidden: torch.Tensor, attention: torch.Tensor | None) -> torch.Tensor:
    if attention is None:
        return hidden.mean(dim=1)
    return (hidden * attention[..., None]).sum(dim=1) / attention.sum(dim=1, keepdim=True)


def unit_length(vectors: torch.Tensor) -> torch.Tensor:
    return vectors / vectors.square().sum(dim=1, keepdim=True).sqrt()


def save_checkpoint(network: Network, folder: Path) -> None:
    network.encoder.save_pretrained(folder)
    save_file(network.top.state_dict(), folder / "top.safetensors")


def load_checkpoint(
    folder: Path, tokenizer: FrozenTokenizer, build: Callable[[PreTrainedModel, Any], Network]
) -> Network:
    network = build(load_encoder(folder, tokenizer), read_json(folder / "model.json")["labels"])
    network.top.load_state_dict(load_file(folder / "top.safetensors"))
    return network.eval()


def pinned_config(folder: Path, layers: int | None) -> PretrainedConfig:
    if not (folder / "config.json").is_file():
        raise SortgateError(
            "The pinned encoder has no config.json. Pin the folder that `save_pretrained` wrote it to."
        )
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    keep_layers(config, kept_layers(layers, config.num_hidden_layers))
    return config


def keep_layers(config: PretrainedConfig, layers: int) -> None:
    config.num_hidden_layers = layers
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]


def pinned_encoder(
    folder: Path, config: PretrainedConfig, tokenizer: FrozenTokenizer, max_tokens: int
) -> PreTrainedModel:
    _require_weights(folder)
    encoder, loading = AutoModel.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        weights_only=True,  # A pickle may hold tensors, and no other object.
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith("pooler.")):
        raise SortgateError(
            f"The pinned encoder's weights lack {len(missing)} tensors that its config asks for, "
            f"such as {missing[0]}. Pin a complete checkpoint."
        )
    # RoBERTa and its kin number their positions from after the padding id.
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    reserved = 0 if getattr(table, "padding_idx", None) is None else table.padding_idx + 1  # type: ignore[union-attr]
    positions = getattr(config, "max_position_embeddings", max_tokens) - reserved
    require_reads(tokenizer, max_tokens, getattr(config, "vocab_size", None), positions)
    return encoder


@contextmanager
def loading_explained() -> Iterator[None]:
    try:
        yield
    except SortgateError:
        raise
    except pickle.UnpicklingError as error:  # Torch's own message advises loading it unchecked.
        raise SortgateError(
            "The pinned encoder's pytorch_model.bin is damaged, or holds more than tensors, and loading "
            "such a file could run code. Save the encoder again with `save_pretrained`, and pin that."
        ) from error
    except Exception as error:  # The readers of configs and of weights have many errors of their own.
        raise SortgateError(f"The pinned encoder cannot be loaded: {error}") from error


def _require_exportable(config: PretrainedConfig) -> None:
    """Refuse an encoder that is too large for an ONNX file, before any weight is read or trained."""

    def weight_bytes(layers: int) -> int:
        keep_layers(shorter := deepcopy(config), layers)
        with torch.device("meta"):
            return 4 * AutoModel.from_config(shorter, trust_remote_code=False).num_parameters()

    if (size := weight_bytes(depth := config.num_hidden_layers)) > MAX_WEIGHT_BYTES:
        most = bisect_right(range(1, depth), MAX_WEIGHT_BYTES, key=weight_bytes)
        fewer = f"Set encoder.layers to {most} or fewer, or choose" if most else "Choose"
        raise SortgateError(
            f"The encoder has {size / 1e9:.2f} GB of fp32 weights, and an ONNX file holds "
            f"{MAX_WEIGHT_BYTES / 1e9:.2f} GB. {fewer} a smaller encoder."
        )


def _require_weights(folder: Path) -> None:
    """Refuse a folder without PyTorch weights. Weights in several files come with an index."""
    files = (folder / f"{name}{index}" for name in _WEIGHTS for index in ("", ".index.json"))
    if not (found := next(filter(Path.is_file, files), None)):
        raise SortgateError(
            f"The pinned encoder has no {' or '.join(_WEIGHTS)}. Pin one with PyTorch weights: "
            "those for ONNX, TensorFlow and Flax cannot be trained here."
        )
    with found.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise SortgateError(
                f"The pinned encoder's {found.name} is a Git LFS pointer, not the weights. "
                "Run `git lfs pull` in its folder, then `sortgate pin`."
            )
