"""Round a graph's weights to 8 bits, and find whether validation allows that.

A trained network's weights are floats again when they are used. A frozen encoder multiplies whole numbers,
which is over twice as fast, and its probe learns through the noise that this adds. ONNX Runtime's own
quantiser would scale the activations by the whole batch, so here each token has a scale of its own.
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

_BYTE_STEPS = 127
_EXACT_STEPS = 63  # With larger weights, the sums overflow on a processor that has AVX2 and no VNNI.
_CONSTANTS: dict[str, np.ndarray] = {
    "int8.step": np.array(1 / _BYTE_STEPS, np.float32),
    "int8.zero": np.array(128, np.uint8),
    "int8.least": np.array(1e-12, np.float32),
    "int8.last_axis": np.array([-1], np.int64),
}


def quantise(fp32: Path, int8: Path, whole_numbers: bool = False) -> None:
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
    rounded_inputs = set()
    if whole_numbers:
        graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in _CONSTANTS.items())
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices and whole_numbers:
            if node.input[0] not in rounded_inputs:
                rounded_inputs.add(node.input[0])
                nodes += _round_by_token(node.input[0])
            nodes += _whole_product(node, *_round(graph, matrices[node.input[1]], 0, _EXACT_STEPS))
        elif node.op_type == "MatMul" and (name := node.input[1]) in matrices:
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


def _round(
    graph: onnx.GraphProto, tensor: onnx.TensorProto, axis: int, steps: int = _BYTE_STEPS
) -> tuple[str, str]:
    """Replace the tensor with its int8 values and their scales, and return their names."""
    values, names = numpy_helper.to_array(tensor), (f"{tensor.name}.int8", f"{tensor.name}.scales")
    scales = np.maximum(np.abs(values).max(axis=axis, keepdims=True), 1e-12) / steps
    tensor.CopyFrom(numpy_helper.from_array((values / scales).round().astype(np.int8), names[0]))
    graph.initializer.append(numpy_helper.from_array(scales, names[1]))
    return names


def _restore(rounded: str, scales: str, output: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Cast", [rounded], [f"{rounded}.floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [f"{rounded}.floats", scales], [output]),
    ]


def _round_by_token(name: str) -> list[onnx.NodeProto]:
    """Give the activations as bytes in `name.bytes`, and each token's greatest size in `name.top`."""
    return [
        helper.make_node("Abs", [name], [f"{name}.sizes"]),
        helper.make_node("ReduceMax", [f"{name}.sizes", "int8.last_axis"], [f"{name}.max"]),
        helper.make_node("Max", [f"{name}.max", "int8.least"], [f"{name}.top"]),
        helper.make_node("Div", [name, f"{name}.top"], [f"{name}.unit"]),
        helper.make_node("QuantizeLinear", [f"{name}.unit", "int8.step", "int8.zero"], [f"{name}.bytes"]),
    ]


def _whole_product(node: onnx.NodeProto, rounded: str, scales: str) -> list[onnx.NodeProto]:
    name, [output] = node.input[0], node.output
    return [
        helper.make_node("MatMulInteger", [f"{name}.bytes", rounded, "int8.zero"], [f"{output}.sums"]),
        helper.make_node("Mul", [scales, "int8.step"], [f"{output}.scales"]),
        *_restore(f"{output}.sums", f"{output}.scales", f"{output}.unscaled"),
        helper.make_node("Mul", [f"{output}.unscaled", f"{name}.top"], [output]),
    ]
