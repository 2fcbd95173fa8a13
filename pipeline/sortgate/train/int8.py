"""Round a graph's weights to 8 bits, and find whether validation allows that.

Only the weights are rounded, and they are floats again when they are used. ONNX Runtime's integer kernels
round the activations too, in ways that follow the batch and the processor, so a text's scores would not be
the ones that were certified.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sortgate.certify.outcomes import assess_rows, is_correct
from sortgate.data.rows import Row
from sortgate.runtime.model import Model
from sortgate.train.settings import GraphSettings


def quantise(fp32: Path, int8: Path) -> None:
    """Write the rounded graph. A matrix gets a scale for each column, and a table one for each row."""
    model = onnx.load(fp32)
    graph, nodes = model.graph, []
    uses = [name for node in graph.node for name in node.input]
    matrices = {
        tensor.name: tensor
        for tensor in graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT
        and len(tensor.dims) == 2
        and uses.count(tensor.name) == 1
    }
    for node in graph.node:
        if node.op_type == "MatMul" and (name := node.input[1]) in matrices:
            rounded, scales = _round(graph, matrices[name], axis=0)
            nodes += [*_restore(rounded, scales, name), node]
        elif node.op_type == "Gather" and node.input[0] in matrices and not any(a.i for a in node.attribute):
            rounded, scales = _round(graph, matrices[node.input[0]], axis=1)
            nodes += [
                helper.make_node("Gather", [t, node.input[1]], [f"{t}.rows"]) for t in (rounded, scales)
            ]
            nodes += _restore(f"{rounded}.rows", f"{scales}.rows", node.output[0])
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    onnx.save(model, int8)


def compare(fp32: Model, int8: Model, rows: Sequence[Row], settings: GraphSettings) -> dict[str, Any]:
    """Compare the two graphs on the encoder alone, since fusion would hide some of the damage."""
    exact, rounded = (assess_rows(model, rows, None) for model in (fp32, int8))
    agreement = float(np.mean([a.values == b.values for a, b in zip(exact, rounded, strict=True)]))
    before, after = (float(np.mean(list(map(is_correct, rows, side)))) for side in (exact, rounded))
    return {
        "rows": len(rows),
        "agreement": agreement,
        "fp32_accuracy": before,
        "int8_accuracy": after,
        "allowed": agreement >= settings.min_agreement and before - after <= settings.max_accuracy_drop,
    }


def _round(graph: onnx.GraphProto, tensor: onnx.TensorProto, axis: int) -> tuple[str, str]:
    """Replace the tensor with its int8 values and their scales, and return their names."""
    values, names = numpy_helper.to_array(tensor), (f"{tensor.name}.int8", f"{tensor.name}.scales")
    scales = np.maximum(np.abs(values).max(axis=axis, keepdims=True), 1e-12) / 127
    tensor.CopyFrom(numpy_helper.from_array((values / scales).round().astype(np.int8), names[0]))
    graph.initializer.append(numpy_helper.from_array(scales, names[1]))
    return names


def _restore(rounded: str, scales: str, output: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Cast", [rounded], [f"{rounded}.floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [f"{rounded}.floats", scales], [output]),
    ]
