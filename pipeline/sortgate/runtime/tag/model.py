"""An encoder with a CRF on top, beside a CRF on word features, and behind a student that imitates both."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.decision import Assessment
from sortgate.runtime.encoder import FrozenTokenizer, Graph, Inputs
from sortgate.runtime.model import Model
from sortgate.runtime.tag import Labels, split_all
from sortgate.runtime.tag.decode import (
    Chain,
    Parse,
    TaggerCalibration,
    TaggerScores,
    assess,
    parse,
    student_answer,
)
from sortgate.runtime.tag.inputs import Encoded, encode, surely_fits, unreadable
from sortgate.runtime.tag.lexical import FeatureCrf, features
from sortgate.text import Document


class TaggerModel(Model[TaggerScores, TaggerCalibration]):
    def __init__(
        self, spec: dict[str, Any], tokenizer: FrozenTokenizer, graph: Graph, arrays: Mapping[str, NDArray]
    ) -> None:
        self.labels: Labels = spec["labels"]
        self.graph = graph
        self._max_tokens = spec["inputs"]["max_tokens"]
        self._tokenizer = tokenizer
        self._lexical = FeatureCrf(arrays)
        self._student = FeatureCrf(arrays, "student_") if "student_table" in arrays else None

    def calibration_from(self, fields: dict[str, Any]) -> TaggerCalibration:
        return TaggerCalibration(**fields)

    def sequences(self, documents: Sequence[Document]) -> list[Inputs]:
        return _sequences(self._encode([document.text for document in documents]))

    def score(
        self, documents: Sequence[Document], calibration: TaggerCalibration | None = None
    ) -> list[TaggerScores | str]:
        faults = [unreadable(document.text, self._max_tokens) for document in documents]
        texts = [document.text for document, fault in zip(documents, faults, strict=True) if not fault]
        scores = iter(self._scores(texts, calibration) if texts else ())
        return [fault or next(scores) for fault in faults]

    def assess(
        self, scores: Sequence[TaggerScores | str], calibration: TaggerCalibration | None
    ) -> list[Assessment]:
        scored = [item for item in scores if not isinstance(item, str)]
        assessed = iter(assess(scored, self.labels, calibration or TaggerCalibration()))
        return [self.unread(item) if isinstance(item, str) else next(assessed) for item in scores]

    def unread(self, reason: str) -> Assessment:
        return Assessment(guards=(reason,), spans=())

    def _encode(self, texts: Sequence[str]) -> list[Encoded | str]:
        return encode(texts, self._tokenizer, self._max_tokens)

    def _scores(self, texts: list[str], calibration: TaggerCalibration | None) -> list[TaggerScores | str]:
        words = split_all(texts)
        hashes = features(words)
        parses: Sequence[Parse | None] = [None] * len(texts)
        student = self._student
        if student and (calibration is None or calibration.cascade_confidence is not None):
            parses = parse(texts, words, student.emissions(hashes), student.transitions, self.labels)
        alone = list(map(TaggerScores, texts, self._lexical.familiarity(hashes, words.counts), parses))

        unclear = [not (calibration and student_answer(item, calibration)) for item in alone]
        fits = surely_fits(texts, words.counts, self._tokenizer, self._max_tokens)
        scores, read = list[TaggerScores | str](alone), dict[int, Encoded]()
        places = np.flatnonzero(unclear | ~fits).tolist()
        for place, item in zip(places, self._encode([texts[place] for place in places]), strict=True):
            if isinstance(item, str):
                scores[place] = item
            elif unclear[place]:
                read[place] = item

        if outputs := self.graph.run(_sequences(list(read.values()))):
            neural = [
                out["emissions"].take(e.firsts, 0) for e, out in zip(read.values(), outputs, strict=True)
            ]
            own = np.isin(np.arange(len(texts)), list(read)).repeat(words.counts)
            emissions = np.stack([np.concatenate(neural), self._lexical.emissions(hashes[:, own])])
            transitions, end = np.stack([outputs[0]["transitions"], self._lexical.transitions]), 0
            for place, item in read.items():
                start, end = end, end + len(item.firsts)
                chain = Chain(emissions[:, start:end], transitions)
                scores[place] = alone[place]._replace(chain=chain)
        return scores


def _sequences(encoded: Sequence[Encoded | str]) -> list[Inputs]:
    return [{"input_ids": e.ids, "shape_ids": e.shape_ids} for e in encoded if isinstance(e, Encoded)]


open_model = TaggerModel
