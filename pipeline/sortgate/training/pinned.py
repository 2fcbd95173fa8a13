"""Load the encoder that a pin delivered, or say what is wrong with its files."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModel, PretrainedConfig, PreTrainedModel

from sortgate.errors import SortgateError
from sortgate.runtime.tokenizer import FrozenTokenizer

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_LFS_POINTER = b"version https://git-lfs"


def pinned_config(folder: Path, layers: int | None) -> PretrainedConfig:
    if not (folder / "config.json").is_file():
        raise SortgateError(
            "The pinned encoder has no config.json. Pin the folder that `save_pretrained` wrote it to."
        )
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    depth = config.num_hidden_layers
    if layers and layers > depth:
        raise SortgateError(f"encoder.layers is {layers}, but the encoder has {depth}.")
    keep_layers(config, layers or depth)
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
    tokens = tokenizer.backend.get_vocab_size(with_added_tokens=False)
    if tokens > (known := getattr(config, "vocab_size", tokens)):
        raise SortgateError(
            f"The pinned encoder's tokenizer gives {tokens:,} different tokens, but its weights know "
            f"{known:,}. Put the tokenizer that it was trained with in its folder."
        )
    # RoBERTa and its kin number their positions from after the padding id.
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    reserved = 0 if getattr(table, "padding_idx", None) is None else table.padding_idx + 1  # type: ignore[union-attr]
    if max_tokens > (limit := getattr(config, "max_position_embeddings", max_tokens) - reserved):
        raise SortgateError(
            f"The task's `inputs` ask for {max_tokens} tokens, but the encoder reads {limit}."
        )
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


def _require_weights(folder: Path) -> None:
    """Weights in several files come with an index."""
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
