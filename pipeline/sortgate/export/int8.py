"""8-bit weights, and whether validation allows them.

ONNX Runtime's dynamic quantisation takes one activation scale for a whole batch, so a text's scores
would depend on its neighbours. `MatMulNBits` scales each token's activations on their own.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

from sortgate.data.rows import Row
from sortgate.export.outcomes import answer, assess_rows, is_correct
from sortgate.export.settings import GraphSettings
from sortgate.runtime.model import Model

logging.getLogger().setLevel(logging.WARNING)  # Importing the quantiser turns on INFO for every library.

_INT8_ACTIVATIONS = 4  # MatMulNBits' accuracy_level.


def quantise(fp32: Path, int8: Path) -> None:
    logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.ERROR)
    config = DefaultWeightOnlyQuantConfig(
        block_size=128, is_symmetric=True, accuracy_level=_INT8_ACTIVATIONS, bits=8
    )
    quantiser = MatMulNBitsQuantizer(onnx.load(fp32), bits=8, algo_config=config)
    quantiser.process()
    _quantise_embeddings(quantiser.model.model.graph)
    onnx.save(quantiser.model.model, int8)


def compare(fp32: Model, int8: Model, rows: Sequence[Row], settings: GraphSettings) -> dict[str, Any]:
    """On the encoder alone, since fusion would hide some of the damage."""
    exact, rounded = (assess_rows(model, rows, None) for model in (fp32, int8))
    agreement = float(np.mean([answer(a) == answer(b) for a, b in zip(exact, rounded, strict=True)]))
    before, after = (float(np.mean(list(map(is_correct, rows, side)))) for side in (exact, rounded))
    return {
        "rows": len(rows),
        "agreement": agreement,
        "fp32_accuracy": before,
        "int8_accuracy": after,
        "allowed": agreement >= settings.min_agreement and before - after <= settings.max_accuracy_drop,
    }


def _quantise_embeddings(graph: onnx.GraphProto) -> None:
    """Store each looked-up table as int8 with a scale per row. They are most of a small encoder's bytes."""
    tables = {
        tensor.name: tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT
    }
    uses = [name for node in graph.node for name in node.input]
    nodes = []
    for node in graph.node:
        table = tables.get(node.input[0]) if node.op_type == "Gather" else None
        if (
            table is None
            or len(table.dims) != 2
            or uses.count(table.name) > 1
            or any(a.i for a in node.attribute)
        ):
            nodes.append(node)
            continue
        name, ids, values = table.name, node.input[1], numpy_helper.to_array(table)
        scales = np.maximum(np.abs(values).max(axis=1, keepdims=True), 1e-12) / 127
        table.CopyFrom(numpy_helper.from_array((values / scales).round().astype(np.int8), f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
        nodes += [
            helper.make_node("Gather", [f"{name}.int8", ids], [f"{name}.rows"]),
            helper.make_node("Cast", [f"{name}.rows"], [f"{name}.floats"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Gather", [f"{name}.scales", ids], [f"{name}.row_scales"]),
            helper.make_node("Mul", [f"{name}.floats", f"{name}.row_scales"], node.output),
        ]
    del graph.node[:]
    graph.node.extend(nodes)
