"""Read a BERT checkpoint and write its ONNX graph, without PyTorch.

This is what lets the default classifier train in an install that has no PyTorch. A checkpoint that is
anything but a plain BERT in safetensors is left to transformers.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from sortgate.errors import SortgateError
from sortgate.runtime.encoder import EMBEDDING, FrozenTokenizer
from sortgate.runtime.files import read_json, write_json

MAX_WEIGHT_BYTES = 2**31 - 2**25
"""The limit of an ONNX file, less room for the heads and the graph itself."""

_WEIGHTS = "model.safetensors"
_PLAIN = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
_POOLER = ("pooler.dense.weight", "pooler.dense.bias")


@dataclass(frozen=True)
class Bert:
    config: dict[str, Any]
    weights: dict[str, NDArray[np.float32]]
    """By their names in transformers."""

    def save(self, folder: Path, tokenizer: FrozenTokenizer) -> None:
        """Write the files that transformers would."""
        write_json(folder / "config.json", self.config | {"tokenizer_sha256": tokenizer.sha256})
        save_file(self.weights, folder / _WEIGHTS, {"format": "pt"})

    def require_reads(self, tokenizer: FrozenTokenizer, max_tokens: int) -> None:
        require_reads(
            tokenizer, max_tokens, self.config["vocab_size"], self.config["max_position_embeddings"]
        )


def read_bert(folder: Path, layers: int | None = None) -> Bert | None:
    """Read the first layers of a plain and complete BERT. Return None for any other checkpoint."""
    try:
        config = read_json(folder / "config.json")
        if config["model_type"] != "bert" or any(
            config.get(key, _PLAIN[key]) != _PLAIN[key] for key in _PLAIN
        ):
            return None
        config["num_hidden_layers"] = kept_layers(layers, config["num_hidden_layers"])
        shapes = _shapes(config)
        if 4 * sum(np.prod(shape) for shape in shapes.values()) > MAX_WEIGHT_BYTES:
            return None
        with safe_open(folder / _WEIGHTS, "numpy") as file:
            stored = {name.removeprefix("bert."): name for name in file.keys()}  # noqa: SIM118
            names = [*shapes, *(name for name in _POOLER if name in stored)]
            weights = {name: file.get_tensor(stored[name]).astype(np.float32) for name in names}
    except (OSError, ValueError, KeyError, TypeError, SafetensorError):
        return None  # Either transformers can read it, or it says what is wrong.
    if any(weights[name].shape != shape for name, shape in shapes.items()):
        return None
    return Bert(config, weights)


def kept_layers(layers: int | None, depth: int) -> int:
    if layers and layers > depth:
        raise SortgateError(f"encoder.layers is {layers}, but the encoder has {depth}.")
    return layers or depth


def require_reads(
    tokenizer: FrozenTokenizer, max_tokens: int, vocabulary: int | None, positions: int
) -> None:
    """Refuse an encoder that has no embedding for some of the task's tokens or positions."""
    tokens = tokenizer.backend.get_vocab_size(with_added_tokens=False)
    if vocabulary and tokens > vocabulary:
        raise SortgateError(
            f"The pinned encoder's tokenizer gives {tokens:,} different tokens, but its weights know "
            f"{vocabulary:,}. Put the tokenizer that it was trained with in its folder."
        )
    if max_tokens > positions:
        raise SortgateError(
            f"The task's `inputs` ask for {max_tokens} tokens, but the encoder reads {positions}."
        )


def _shapes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    shapes: dict[str, tuple[int, ...]] = {
        "embeddings.word_embeddings.weight": (config["vocab_size"], width),
        "embeddings.position_embeddings.weight": (config["max_position_embeddings"], width),
        "embeddings.token_type_embeddings.weight": (config.get("type_vocab_size", 2), width),
        "embeddings.LayerNorm.weight": (width,),
        "embeddings.LayerNorm.bias": (width,),
    }
    modules = {
        "attention.self.query": (width, width),
        "attention.self.key": (width, width),
        "attention.self.value": (width, width),
        "attention.output.dense": (width, width),
        "attention.output.LayerNorm": (width,),
        "intermediate.dense": (inner, width),
        "output.dense": (width, inner),
        "output.LayerNorm": (width,),
    }
    for layer in range(config["num_hidden_layers"]):
        for module, shape in modules.items():
            shapes[f"encoder.layer.{layer}.{module}.weight"] = shape
            shapes[f"encoder.layer.{layer}.{module}.bias"] = shape[:1]
    return shapes


def write_graph(bert: Bert, path: Path) -> None:
    """Write a graph from batches of token ids, without padding, to their mean hidden state at length one."""
    graph = _GraphBuilder(bert)
    hidden = graph.embeddings("input_ids")
    for layer in range(bert.config["num_hidden_layers"]):
        hidden = graph.layer(hidden, f"encoder.layer.{layer}")
    mean = graph.node("ReduceMean", hidden, graph.constant(np.array([1], np.int64)), keepdims=0)
    graph.nodes.append(helper.make_node("LpNormalization", [mean], [EMBEDDING], axis=1))

    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])
    vector = helper.make_tensor_value_info(
        EMBEDDING, TensorProto.FLOAT, ["batch", bert.config["hidden_size"]]
    )
    body = helper.make_graph(graph.nodes, "bert", [ids], [vector], graph.constants)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(body, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), path)


class _GraphBuilder:
    """Each method adds nodes, and returns the name of their output."""

    def __init__(self, bert: Bert) -> None:
        self._config, self._weights = bert.config, bert.weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, values: ArrayLike) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def embeddings(self, ids: str) -> str:
        words = self.node("Gather", self.constant(self._weights["embeddings.word_embeddings.weight"]), ids)
        first_segment = self._weights["embeddings.token_type_embeddings.weight"][0]
        table = self.constant(self._weights["embeddings.position_embeddings.weight"] + first_segment)
        length = self.node("Shape", ids, start=1)
        positions = self.node("Slice", table, self.constant(np.zeros(1, np.int64)), length)
        return self._add_and_normalise(words, positions, "embeddings.LayerNorm")

    def layer(self, hidden: str, name: str) -> str:
        attended = self._linear(
            self._attention(hidden, f"{name}.attention.self"), f"{name}.attention.output.dense"
        )
        hidden = self._add_and_normalise(hidden, attended, f"{name}.attention.output.LayerNorm")
        inner = self.node("Gelu", self._linear(hidden, f"{name}.intermediate.dense"))
        output = self._linear(inner, f"{name}.output.dense")
        return self._add_and_normalise(hidden, output, f"{name}.output.LayerNorm")

    def _attention(self, hidden: str, name: str) -> str:
        heads = self._config["num_attention_heads"]
        by_head = self.constant(np.array([0, 0, heads, -1], np.int64))  # A 0 keeps that axis as it is.

        def project(part: str, axes: list[int]) -> str:
            split = self.node("Reshape", self._linear(hidden, f"{name}.{part}"), by_head)
            return self.node("Transpose", split, perm=axes)

        products = self.node("MatMul", project("query", [0, 2, 1, 3]), project("key", [0, 2, 3, 1]))
        scale = self.constant(np.float32((self._config["hidden_size"] / heads) ** -0.5))
        weights = self.node("Softmax", self.node("Mul", products, scale))
        mixed = self.node("MatMul", weights, project("value", [0, 2, 1, 3]))
        by_token = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        return self.node("Reshape", by_token, self.constant(np.array([0, 0, -1], np.int64)))

    def _linear(self, inputs: str, name: str) -> str:
        product = self.node("MatMul", inputs, self.constant(self._weights[f"{name}.weight"].T))
        return self.node("Add", product, self.constant(self._weights[f"{name}.bias"]))

    def _add_and_normalise(self, first: str, second: str, name: str) -> str:
        scale, bias = (self.constant(self._weights[f"{name}.{part}"]) for part in ("weight", "bias"))
        epsilon = self._config.get("layer_norm_eps", 1e-12)
        return self.node("LayerNormalization", self.node("Add", first, second), scale, bias, epsilon=epsilon)
