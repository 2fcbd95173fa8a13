"""An encoder over a bounded number of windows, beside a lexical model that reads everything."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.classify import TYPE_HEAD, Heads, by_head
from sortgate.runtime.classify.decode import (
    ClassifierCalibration,
    ClassifierScores,
    assess,
    count_letters,
    encoder_alone,
    needs_encoder,
)
from sortgate.runtime.classify.fields import AnswerSpace, FieldsCalibration
from sortgate.runtime.classify.inputs import Windower, Windows, mean_by_document
from sortgate.runtime.classify.lexical import LexicalModel
from sortgate.runtime.classify.neighbours import Neighbours
from sortgate.runtime.decision import Assessment
from sortgate.runtime.encoder import EMBEDDING, FrozenTokenizer, Graph, Inputs
from sortgate.runtime.model import Model
from sortgate.text import Document


class _Scorer:
    """Runs the lexical model and the encoder, for one class or for several fields."""

    def __init__(
        self, spec: dict[str, Any], tokenizer: FrozenTokenizer, graph: Graph, arrays: Mapping[str, NDArray]
    ) -> None:
        self.heads: Heads = spec["labels"]
        self.graph = graph
        self._frozen = spec.get("frozen", False)
        self._windower = Windower(**spec["inputs"])
        self._tokenizer = tokenizer
        self._lexical = LexicalModel(arrays)
        self._excerpter = self._windower.excerpter(self._lexical, self.heads)
        self._neighbours = Neighbours(arrays, len(arrays["bias"])) if "vectors" in arrays else None

    def sequences(self, documents: Sequence[Document]) -> list[Inputs]:
        readable = [item for item in map(self._prepare, documents) if isinstance(item, Document)]
        return _sequences(self._cut(readable))

    def _score(
        self, documents: Sequence[Document], passages: bool, is_unclear: Callable[[ClassifierScores], bool]
    ) -> list[ClassifierScores | str]:
        """The encoder reads only the documents whose lexical scores leave them unclear."""
        prepared = list(map(self._prepare, documents))
        readable = [item for item in prepared if isinstance(item, Document)]
        scores = list(self._lexical_scores(readable, passages))
        unclear = [position for position, alone in enumerate(scores) if is_unclear(alone)]
        if unclear:
            cuts = self._cut([readable[position] for position in unclear])
            read = self._frozen_scores if self._frozen else self._network_scores
            for position, windows, own in zip(unclear, cuts, read(cuts), strict=True):
                scores[position] = replace(scores[position], read=windows.read, **own)
        scored = iter(scores)
        return [item if isinstance(item, str) else next(scored) for item in prepared]

    def _lexical_scores(self, documents: list[Document], passages: bool) -> Iterator[ClassifierScores]:
        for document, joined, pairs, runs, words in zip(
            documents, *self._lexical.read(documents), strict=True
        ):
            logits = by_head(joined, self.heads)
            types = logits[TYPE_HEAD]
            leads = (
                self._lexical.passage_leads(document, len(types), int(types.argmax())) if passages else None
            )
            yield ClassifierScores(
                {},
                logits,
                float(pairs),
                None,
                len(document.text),
                leads,
                known_runs=float(runs),
                known_words=float(words),
                letters=count_letters(document.text),
            )

    def _network_scores(self, cuts: list[Windows]) -> Iterator[dict[str, Any]]:
        """Yield each document's logits from the graph's heads, and its neighbours' if it has a probe."""
        outputs = self.graph.run(_sequences(cuts))
        if self._neighbours:
            vectors = np.array([output[EMBEDDING] for output in outputs])
            similar, nearest = self._neighbours.read(mean_by_document(vectors, cuts))
        remaining = iter(outputs)
        for position, windows in enumerate(cuts):
            own = list(islice(remaining, len(windows.ids)))
            logits = {head: np.stack([window[head] for window in own]) for head in self.heads}
            if self._neighbours:
                neighbours = by_head(similar[position], self.heads)
                yield {"encoder": logits, "neighbours": neighbours, "nearest": float(nearest[position])}
            else:
                yield {"encoder": logits}

    def _frozen_scores(self, cuts: list[Windows]) -> Iterator[dict[str, Any]]:
        """Yield each document's logits from the probe, which learned from the means of windows."""
        assert self._neighbours
        vectors = self.graph.embed([ids for windows in cuts for ids in windows.ids])
        means, nearest = self._neighbours.read(mean_by_document(vectors, cuts))
        start = 0
        for windows, mean, similarity in zip(cuts, means, nearest.tolist(), strict=True):
            logits = mean[None]
            if len(windows.ids) > 1:  # Each window has a vote of its own, and they average to the document's.
                votes, _ = self._neighbours.read(vectors[start : start + len(windows.ids)])
                logits = votes - votes.mean(axis=0) + mean
            start += len(windows.ids)
            yield {"encoder": by_head(logits, self.heads), "nearest": similarity}

    def _cut(self, documents: Sequence[Document]) -> list[Windows]:
        return self._windower.cut(documents, self._tokenizer, self._excerpter)

    def _prepare(self, document: Document) -> Document | str:
        if max(len(document.text), len(document.title)) > self._windower.max_characters:
            return "oversized"
        prepared = self._windower.prepare(document)
        return prepared if prepared.text else "empty"


class ClassifierModel(_Scorer, Model[ClassifierScores, ClassifierCalibration]):
    def calibration_from(self, fields: dict[str, Any]) -> ClassifierCalibration:
        return ClassifierCalibration.from_json(fields)

    def score(
        self, documents: Sequence[Document], calibration: ClassifierCalibration | None = None
    ) -> list[ClassifierScores | str]:
        if calibration is None:
            return self._score(documents, passages=True, is_unclear=lambda _: True)
        passages = calibration.max_passage_leads is not None
        return self._score(documents, passages, lambda alone: needs_encoder(alone, self.heads, calibration))

    def assess(
        self, scores: Sequence[ClassifierScores | str], calibration: ClassifierCalibration | None
    ) -> list[Assessment]:
        calibration = calibration or encoder_alone(self.heads)
        assessed = iter(
            assess([item for item in scores if not isinstance(item, str)], self.heads, calibration)
        )
        return [self.unread(item) if isinstance(item, str) else next(assessed) for item in scores]

    def unread(self, reason: str) -> Assessment:
        return Assessment(guards=(reason,))


class FieldsModel(_Scorer, Model[ClassifierScores, FieldsCalibration]):
    """One pass of the encoder serves all the fields."""

    def __init__(
        self, spec: dict[str, Any], tokenizer: FrozenTokenizer, graph: Graph, arrays: Mapping[str, NDArray]
    ) -> None:
        super().__init__(spec, tokenizer, graph, arrays)
        self.space = AnswerSpace(spec)

    def calibration_from(self, fields: dict[str, Any]) -> FieldsCalibration:
        return FieldsCalibration(**fields)

    def score(
        self, documents: Sequence[Document], calibration: FieldsCalibration | None = None
    ) -> list[ClassifierScores | str]:
        return self._score(documents, passages=False, is_unclear=lambda _: True)

    def assess(
        self, scores: Sequence[ClassifierScores | str], calibration: FieldsCalibration | None
    ) -> list[Assessment]:
        scored = [item for item in scores if not isinstance(item, str)]
        assessed = iter(self.space.assess(scored, calibration or FieldsCalibration()))
        return [self.unread(item) if isinstance(item, str) else next(assessed) for item in scores]

    def unread(self, reason: str) -> Assessment:
        return Assessment(guards=(reason,), own_schema=self.space.schema)


def _sequences(cuts: list[Windows]) -> list[Inputs]:
    return [{"input_ids": ids} for windows in cuts for ids in windows.ids]


def open_model(
    spec: dict[str, Any], tokenizer: FrozenTokenizer, graph: Graph, arrays: Mapping[str, NDArray]
) -> ClassifierModel | FieldsModel:
    return (FieldsModel if "fields" in spec else ClassifierModel)(spec, tokenizer, graph, arrays)
