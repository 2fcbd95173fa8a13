"""A fine-tuned network on disk: the encoder as Hugging Face saves it, the layers on top, and the spec."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import nn
from transformers import PreTrainedModel

from sortgate.models.encoder import load_encoder
from sortgate.runtime.files import read_json, write_json
from sortgate.runtime.tokenizer import FrozenTokenizer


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
