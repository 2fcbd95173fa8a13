"""Export a PyTorch network to ONNX, and check the graph against it.

Attention is exported as plain matrix products, which every runtime has. Those hold a score for each head and
pair of tokens, 3 GB for twelve heads on 8,192 tokens, so a long window is exported one head at a time.
"""

import json
import logging
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from sortgate.errors import SortgateError
from sortgate.runtime.encoder import Graph, Inputs
from sortgate.train.encoder import Embedder, Network, attention_mask, pad
from sortgate.train.settings import PARITY_TOLERANCE

_PARITY_BATCH_SIZES = (1, 2, 5)
_PARITY_LENGTHS = 8
_BY_HEAD = "eager_by_head"
_ALL_HEADS_UP_TO_TOKENS = 1024
_SPECIAL_TOKENS = 5  # Among the first ids is the padding, which some encoders give no position.


def export_graph(network: Network, labels: Any, path: Path) -> None:
    """Write a graph that takes batches of any size and length, without padding."""
    use_plain_attention(network.encoder)
    example = {name: torch.ones(2, 5, dtype=torch.long) for name in network.input_names}
    axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            kwargs=example,
            input_names=network.input_names,
            output_names=network.output_names,
            dynamic_shapes=dict.fromkeys(example, axes),
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # Stack traces, with this machine's paths in them.
    if labels is not None:
        program.model.metadata_props["labels"] = json.dumps(labels)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx_ir.save(program.model, path)


def export_frozen(encoder: PreTrainedModel, max_tokens: int, path: Path) -> None:
    """Write a frozen encoder's graph, and check it on random tokens."""
    network, rng = Embedder(encoder), np.random.default_rng(0)
    export_graph(network, None, path)
    lengths = np.linspace(3, max_tokens, _PARITY_LENGTHS).astype(int)
    ordinary = range(_SPECIAL_TOKENS, encoder.config.vocab_size)
    check_parity(network, Graph(path), [{"input_ids": rng.choice(ordinary, n).tolist()} for n in lengths])


@torch.no_grad()
def check_parity(network: Network, graph: Graph, sequences: Sequence[Inputs]) -> dict[str, Any]:
    """Return the largest difference in each output, and refuse a graph that is over the tolerance.

    The sequences range from the shortest to the longest. PyTorch is given padded batches of mixed length, as
    in training. The graph is given each sequence alone and in batches of several sizes.
    """
    by_length = sorted({len(sequence["input_ids"]): sequence for sequence in sequences}.items())
    picks = np.unique(np.linspace(0, len(by_length) - 1, _PARITY_LENGTHS).round().astype(int))
    sample = [by_length[i][1] for i in picks]

    differences = dict.fromkeys(network.output_names, 0.0)
    for position, sequence in enumerate(sample):
        pair = [sequence, sample[min(position + 1, len(sample) - 1)]]
        inputs = {name: pad([item[name] for item in pair]) for name in network.input_names}
        expected = network(**inputs, attention=attention_mask([item["input_ids"] for item in pair]))
        for outputs in (row for size in _PARITY_BATCH_SIZES for row in graph.run([sequence] * size)):
            for name, reference in zip(network.output_names, expected, strict=True):
                gap = np.abs(outputs[name] - reference[0, : len(outputs[name])].numpy()).max()
                differences[name] = float(np.maximum(differences[name], gap))  # Unlike max(), it keeps a NaN.

    if failed := [f"{name} by {gap:.1e}" for name, gap in differences.items() if not gap <= PARITY_TOLERANCE]:
        raise SortgateError(
            f"The ONNX graph differs from the checkpoint by over {PARITY_TOLERANCE:g}: {', '.join(failed)}."
        )
    return {
        "max_diff": max(differences.values()),
        "per_output": differences,
        "lengths": [len(sequence["input_ids"]) for sequence in sample],
        "batch_sizes": list(_PARITY_BATCH_SIZES),
    }


def use_plain_attention(encoder: PreTrainedModel) -> None:
    encoder.set_attn_implementation("eager")
    is_long = getattr(encoder.config, "max_position_embeddings", 0) > _ALL_HEADS_UP_TO_TOKENS
    if is_long and hasattr(sys.modules[type(encoder).__module__], "eager_attention_forward"):
        AttentionInterface.register(_BY_HEAD, _by_head)
        AttentionMaskInterface.register(_BY_HEAD, AttentionMaskInterface()["eager"])
        encoder.set_attn_implementation(_BY_HEAD)


def _by_head(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Apply the model's own attention to each head. Query heads that share keys stay together."""
    attend, heads = sys.modules[type(module).__module__].eager_attention_forward, key.shape[1]
    if attention_mask is None or attention_mask.shape[1] == 1:
        masks = [attention_mask] * heads
    else:
        masks = list(attention_mask.chunk(heads, dim=1))
    parts = zip(*(tensor.chunk(heads, dim=1) for tensor in (query, key, value)), masks, strict=True)
    return torch.cat([attend(module, *part, **options)[0] for part in parts], dim=2), None
