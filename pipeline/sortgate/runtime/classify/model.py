"""An encoder over a bounded number of windows, beside a lexical model that reads everything."""

from collections.abc import Iterator, Mapping, Sequence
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
    encoder_alone,
    needs_encoder,
)
from sortgate.runtime.classify.inputs import Windower, Windows
from sortgate.runtime.classify.lexical import LexicalModel
from sortgate.runtime.classify.neighbours import EMBEDDING, Neighbours
from sortgate.runtime.decision import Assessment
from sortgate.runtime.encoder import FrozenTokenizer, Graph, Inputs
from sortgate.runtime.model import Model
from sortgate.text import Document


class ClassifierModel(Model[ClassifierScores, ClassifierCalibration]):
    def __init__(
        self, spec: dict[str, Any], tokenizer: FrozenTokenizer, graph: Graph, arrays: Mapping[str, NDArray]
    ) -> None:
        self.heads: Heads = spec["labels"]
        self.graph = graph
        self._windower = Windower(**spec["inputs"])
        self._tokenizer = tokenizer
        self._lexical = LexicalModel(arrays)
        self._excerpter = self._windower.excerpter(self._lexical, self.heads)
        self._neighbours = Neighbours(arrays, len(arrays["bias"])) if "vectors" in arrays else None

    def calibration_from(self, fields: dict[str, Any]) -> ClassifierCalibration:
        return ClassifierCalibration.from_json(fields)

    def sequences(self, documents: Sequence[Document]) -> list[Inputs]:
        readable = [item for item in map(self._prepare, documents) if isinstance(item, Document)]
        return _sequences(list(map(self._cut, readable)))

    def score(
        self, documents: Sequence[Document], calibration: ClassifierCalibration | None = None
    ) -> list[ClassifierScores | str]:
        scores: list[ClassifierScores | str] = []
        unclear: list[tuple[int, ClassifierScores, Windows]] = []
        prepared = list(map(self._prepare, documents))
        votes = calibration is None or calibration.max_passage_leads is not None
        lexical = self._lexical_scores([item for item in prepared if isinstance(item, Document)], votes)
        for item in prepared:
            if isinstance(item, str):
                scores.append(item)
                continue
            scores.append(alone := next(lexical))
            if calibration is None or needs_encoder(alone, self.heads, calibration):
                unclear.append((len(scores) - 1, alone, self._cut(item)))

        outputs = iter(self.graph.run(_sequences([windows for *_, windows in unclear])))
        logits = [list(islice(outputs, len(windows.ids))) for *_, windows in unclear]
        if self._neighbours and unclear:
            vectors = np.array([np.mean([window[EMBEDDING] for window in own], axis=0) for own in logits])
            similar, nearest = self._neighbours.read(vectors)
        for i, (position, alone, windows) in enumerate(unclear):
            encoder = {head: np.stack([window[head] for window in logits[i]]) for head in self.heads}
            both = replace(alone, encoder=encoder, read=windows.read)
            if self._neighbours:
                both = replace(both, neighbours=by_head(similar[i], self.heads), nearest=float(nearest[i]))
            scores[position] = both
        return scores

    def assess(
        self, scores: Sequence[ClassifierScores | str], calibration: ClassifierCalibration | None
    ) -> list[Assessment]:
        calibration = calibration or encoder_alone(self.heads)
        return [self.unread(s) if isinstance(s, str) else assess(s, self.heads, calibration) for s in scores]

    def unread(self, reason: str) -> Assessment:
        return Assessment(guards=(reason,))

    def _lexical_scores(self, documents: list[Document], passages: bool) -> Iterator[ClassifierScores]:
        for document, joined, pairs, runs in zip(documents, *self._lexical.read(documents), strict=True):
            logits = by_head(joined, self.heads)
            types = logits[TYPE_HEAD]
            leads = (
                self._lexical.passage_leads(document, len(types), int(types.argmax())) if passages else None
            )
            yield ClassifierScores(
                {}, logits, float(pairs), None, len(document.text), leads, known_runs=float(runs)
            )

    def _cut(self, document: Document) -> Windows:
        return self._windower.cut(document, self._tokenizer, self._excerpter)

    def _prepare(self, document: Document) -> Document | str:
        if max(len(document.text), len(document.title)) > self._windower.max_characters:
            return "oversized"
        prepared = self._windower.prepare(document)
        return prepared if prepared.text else "empty"


def _sequences(cuts: list[Windows]) -> list[Inputs]:
    return [{"input_ids": ids} for windows in cuts for ids in windows.ids]


open_model = ClassifierModel
