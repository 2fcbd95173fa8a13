"""The runtime side of a task kind, and the files that a model is made of."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from sortgate.errors import SortgateError
from sortgate.runtime.decision import Assessment
from sortgate.runtime.encoder import Embeddings, FrozenTokenizer, Graph, Inputs, check_labels
from sortgate.runtime.files import read_arrays, read_json
from sortgate.schema import FIELDS
from sortgate.text import Document

KINDS = tuple(FIELDS)


class Calibration:
    """A kind's fusion weights, temperatures and guards: a frozen dataclass, which calibration.json holds."""


if TYPE_CHECKING:  # Code that serves every kind leaves these out, and can then only pass the values on.
    import typing_extensions

    S = typing_extensions.TypeVar("S", default=object)
    C = typing_extensions.TypeVar("C", bound=Calibration, default=Calibration)
else:
    S, C = TypeVar("S"), TypeVar("C")


class Model(Protocol[S, C]):
    """A kind's serving half. Scoring is the costly step; assessing can be repeated."""

    graph: Graph

    def calibration_from(self, fields: dict[str, Any]) -> C: ...

    def sequences(self, documents: Sequence[Document]) -> list[Inputs]:
        """Return what the graph is given for these documents."""

    def score(self, documents: Sequence[Document], calibration: C | None = None) -> list[S | str]:
        """Return each document's raw scores from the encoder and the lexical model, or why it has none.

        Given a calibration, it may leave out what `assess` will not read under that one.
        """

    def assess(self, scores: Sequence[S | str], calibration: C | None) -> list[Assessment]:
        """Turn scores into guesses. Without a calibration, the encoder answers alone."""

    def unread(self, reason: str) -> Assessment:
        """Return the assessment of an input that could not be scored."""


@dataclass(frozen=True)
class ModelFiles:
    spec: Path
    """The kind, the labels, how text becomes sequences, the tokenizer's hash, and whether it is `frozen`."""
    tokenizer: Path
    graph: Path
    lexical: Path
    neighbours: Path
    """Only a classifier with a probe has this file."""
    student: Path
    """Only a distilled tagger has this file."""


def open_model(
    files: ModelFiles,
    graph_sha256: str | None = None,
    *,
    lazily: bool = False,
    embeddings: Embeddings | None = None,
) -> Model:
    """With `lazily`, the encoder is loaded once an input needs it, and must still have that hash then."""
    spec = read_json(files.spec)
    if spec["kind"] not in KINDS:
        raise SortgateError(f'The model is of an unknown kind, "{spec["kind"]}". Upgrade sortgate.')
    tokenizer = FrozenTokenizer(files.tokenizer)
    tokenizer.check(spec["tokenizer_sha256"], "The model")
    graph = Graph(files.graph, spec["labels"], graph_sha256, embeddings if spec.get("frozen") else None)
    if not lazily:
        graph, tokenizer = graph.loaded(), tokenizer.loaded()
    lexical = read_arrays(files.lexical)
    check_labels(files.lexical, json.loads(lexical.pop("labels").item()), spec["labels"])
    for file in filter(Path.exists, (files.neighbours, files.student)):
        lexical |= read_arrays(file)
    return import_module(f"sortgate.runtime.{spec['kind']}.model").open_model(spec, tokenizer, graph, lexical)
