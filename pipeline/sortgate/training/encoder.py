"""Create, save and load a Hugging Face encoder, and a network built on one.

An encoder's config records the tokenizer that it belongs to.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoConfig, AutoModel, BertConfig, PreTrainedModel

from sortgate.errors import SortgateError
from sortgate.runtime.files import read_json, write_json
from sortgate.runtime.tokenizer import FrozenTokenizer
from sortgate.training.settings import EncoderSettings

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_EAGER_UP_TO_TOKENS = 512


def initial_encoder(
    settings: EncoderSettings, pinned: Path, tokenizer: FrozenTokenizer, max_tokens: int
) -> PreTrainedModel:
    if settings.pin:
        encoder = _pretrained(pinned, settings.layers, max_tokens)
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
    """To the longest in the batch."""
    width = max(map(len, sequences))
    return torch.tensor(
        [[*sequence, *[value] * (width - len(sequence))] for sequence in sequences], device=device
    )


def attention_mask(sequences: Sequence[Sequence[int]], device: torch.device | None = None) -> torch.Tensor:
    return pad([[1] * len(sequence) for sequence in sequences], device=device)


def _pretrained(folder: Path, layers: int | None, max_tokens: int) -> PreTrainedModel:
    try:
        config = AutoConfig.from_pretrained(folder)
        if layers and layers > config.num_hidden_layers:
            raise SortgateError(
                f"encoder.layers is {layers}, but the encoder has {config.num_hidden_layers}."
            )
        config.num_hidden_layers = layers or config.num_hidden_layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[: config.num_hidden_layers]
        encoder, loading = AutoModel.from_pretrained(
            folder, config=config, dtype=torch.float32, use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise SortgateError(f"The pinned encoder cannot be loaded: {error}") from error
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith("pooler.")):
        raise SortgateError(
            f"The pinned encoder's weights lack {len(missing)} tensors that its config asks for, "
            f"such as {missing[0]}. Pin a complete checkpoint."
        )
    # RoBERTa and its kin number their positions from after the padding id.
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    reserved = 0 if getattr(table, "padding_idx", None) is None else table.padding_idx + 1  # type: ignore[union-attr]
    if max_tokens > (limit := getattr(config, "max_position_embeddings", max_tokens) - reserved):
        raise SortgateError(
            f"The task's `inputs` ask for {max_tokens} tokens, but the encoder reads {limit}."
        )
    return encoder


class Network(nn.Module):
    """What a kind exports. `forward` takes `input_names` and an optional mask, and returns `output_names`."""

    encoder: PreTrainedModel
    top: nn.Module
    input_names: tuple[str, ...] = ("input_ids",)
    output_names: tuple[str, ...]


def save_checkpoint(network: Network, spec: dict[str, Any], folder: Path) -> None:
    network.encoder.save_pretrained(folder)
    save_file(network.top.state_dict(), folder / "top.safetensors")
    write_json(folder / "model.json", spec)


def load_checkpoint(
    folder: Path, tokenizer: FrozenTokenizer, build: Callable[[PreTrainedModel, Any], Network]
) -> Network:
    network = build(load_encoder(folder, tokenizer), read_json(folder / "model.json")["labels"])
    network.top.load_state_dict(load_file(folder / "top.safetensors"))
    return network.eval()
