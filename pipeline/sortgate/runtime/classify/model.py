"""An encoder over a bounded number of windows, beside a lexical model that reads everything."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, islice, pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.classify.decode import (
    ClassifierCalibration,
    ClassifierScores,
    assess,
    encoder_alone,
    needs_encoder,
)
from sortgate.runtime.classify.inputs import Excerpter, Windower, Windows
from sortgate.runtime.classify.labels import Heads
from sortgate.runtime.classify.lexical import read_lexically
from sortgate.runtime.decision import Assessment
from sortgate.runtime.graph import Graph, Inputs
from sortgate.runtime.model import Model
from sortgate.runtime.records import Document
from sortgate.runtime.tokenizer import FrozenTokenizer


class ClassifierModel(Model[ClassifierScores, ClassifierCalibration]):
    def __init__(
        self, spec: dict[str, Any], tokenizer: FrozenTokenizer, graph: Graph, lexical: Mapping[str, NDArray]
    ) -> None:
        self.heads: Heads = spec["labels"]
        self.graph = graph
        self._windower = Windower(**spec["inputs"])
        self._tokenizer = tokenizer
        self._lexical = lexical
        ends = accumulate(map(len, self.heads.values()), initial=0)
        self._parts = dict(zip(self.heads, starmap(slice, pairwise(ends)), strict=True))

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
        for item in map(self._prepare, documents):
            if isinstance(item, str):
                scores.append(item)
                continue
            joined, known_pairs = read_lexically(item, self._lexical)
            lexical = {head: joined[part] for head, part in self._parts.items()}
            scores.append(alone := ClassifierScores({}, lexical, known_pairs, None))
            if calibration is None or needs_encoder(alone, self.heads, calibration):
                unclear.append((len(scores) - 1, alone, self._cut(item)))

        outputs = iter(self.graph.run(_sequences([windows for *_, windows in unclear])))
        for position, alone, windows in unclear:
            logits = list(islice(outputs, len(windows.ids)))
            encoder = {head: np.stack([window[head] for window in logits]) for head in self.heads}
            scores[position] = replace(alone, encoder=encoder, read=windows.read)
        return scores

    def assess(
        self, scores: Sequence[ClassifierScores | str], calibration: ClassifierCalibration | None
    ) -> list[Assessment]:
        calibration = calibration or encoder_alone(self.heads)
        return [self.unread(s) if isinstance(s, str) else assess(s, self.heads, calibration) for s in scores]

    def unread(self, reason: str) -> Assessment:
        return Assessment(guards=(reason,))

    @cached_property
    def _excerpter(self) -> Excerpter | None:
        return self._windower.excerpter(self._lexical, self.heads)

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
