"""The memory that the modernbert preset needs for full windows, on its encoder's shape with random weights.

python -m benchmarks.window [--layers 22] [--tokens 8192] [graph] [training]

graph: the peak resident memory of a process that runs the exported graph on two windows, one after the other.
training: the peak of live tensors in one step of the preset, in bf16. The tensors have shapes and no content,
so it needs no GPU, and does not count a GPU's own context or its allocator's slack.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from torch._subclasses import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from transformers import AutoModel, ModernBertConfig
from transformers.initialization import no_init_weights

from benchmarks.peers.timing import apart
from benchmarks.processes import cost
from sortgate.train import export
from sortgate.train.classify.network import Classifier
from sortgate.train.encoder import prepare_for_training
from sortgate.train.export import export_graph

HEADS = {"type": dict.fromkeys("abcde", 1)}
BATCH_SIZE = 4
RUN = """
import sys
from sortgate.runtime.encoder import Graph
Graph(sys.argv[1]).run([{"input_ids": range(int(sys.argv[2]))}] * 2)
"""


def network(layers: int) -> Classifier:
    return Classifier(AutoModel.from_config(ModernBertConfig(num_hidden_layers=layers)), HEADS)


def write_graph(path: Path, layers: int, by_head: bool) -> None:
    with patch.object(export, "_ALL_HEADS_UP_TO_TOKENS", 0 if by_head else sys.maxsize):
        export_graph(network(layers), HEADS, path)


def training_gigabytes(layers: int, tokens: int, checkpointing: bool) -> float:
    with FakeTensorMode(allow_non_fake_inputs=True), no_init_weights():
        model = network(layers).train()
        prepare_for_training(model.encoder, 0, tokens, checkpointing)
        optimiser, tracker = torch.optim.AdamW(model.parameters()), MemTracker()
        ids = torch.ones(BATCH_SIZE, tokens, dtype=torch.long)
        for parameter in model.parameters():  # Gradients and moments, as in all but a run's first batch.
            parameter.grad = torch.zeros_like(parameter)
        optimiser.step()
        tracker.track_external(model, optimiser)
        with tracker:
            with torch.autocast("cpu", torch.bfloat16):
                loss = model(ids, torch.ones_like(ids))[0].sum()
            loss.backward()
    return sum(device["Total"] for device in tracker.get_tracker_snapshot("peak").values()) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["graph", "training"])
    parser.add_argument("--layers", type=int, default=22)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--all-heads", action="store_true", help="also the graph with all heads at once")
    arguments = parser.parse_args()
    if "graph" in arguments.parts:
        for by_head in (True, False)[: 1 + arguments.all_heads]:
            with TemporaryDirectory() as scratch:
                apart(write_graph, path := Path(scratch, "model.onnx"), arguments.layers, by_head)
                seconds, peak = cost([sys.executable, "-c", RUN, path, str(arguments.tokens)])
            name = "a head at a time" if by_head else "all heads at once"
            print(f"graph, {name}: {peak:.2f} GB, {seconds:.0f} s", flush=True)
    if "training" in arguments.parts:
        on, off = (training_gigabytes(arguments.layers, arguments.tokens, flag) for flag in (True, False))
        print(f"training: {on:.1f} GB with gradient_checkpointing, {off:.1f} GB without, x{off / on:.1f}")


if __name__ == "__main__":
    main()
