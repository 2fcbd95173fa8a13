"""An encoder with a CRF on top, beside a CRF on word features."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.decision import Assessment
from sortgate.runtime.graph import Graph, Inputs
from sortgate.runtime.model import Model
from sortgate.runtime.records import Document
from sortgate.runtime.tag.decode import TaggerCalibration, TaggerScores, assess
from sortgate.runtime.tag.inputs import Encoded, encode
from sortgate.runtime.tag.labels import Labels
from sortgate.runtime.tag.lexical import FeatureCrf
from sortgate.runtime.tokenizer import FrozenTokenizer


class TaggerModel(Model[TaggerScores, TaggerCalibration]):
    def __init__(
        self, spec: dict[str, Any], tokenizer: FrozenTokenizer, graph: Graph, lexical: Mapping[str, NDArray]
    ) -> None:
        self.labels: Labels = spec["labels"]
        self.graph = graph
        self._max_tokens = spec["inputs"]["max_tokens"]
        self._tokenizer = tokenizer
        self._lexical = FeatureCrf(lexical)

    def calibration_from(self, fields: dict[str, Any]) -> TaggerCalibration:
        return TaggerCalibration(**fields)

    def sequences(self, documents: Sequence[Document]) -> list[Inputs]:
        return _sequences(self._encode(documents))

    def score(
        self, documents: Sequence[Document], calibration: TaggerCalibration | None = None
    ) -> list[TaggerScores | str]:
        encoded = self._encode(documents)
        scores = self._scores([item for item in encoded if isinstance(item, Encoded)])
        return [item if isinstance(item, str) else next(scores) for item in encoded]

    def assess(
        self, scores: Sequence[TaggerScores | str], calibration: TaggerCalibration | None
    ) -> list[Assessment]:
        scored = [item for item in scores if isinstance(item, TaggerScores)]
        assessed = iter(assess(scored, self.labels, calibration or TaggerCalibration()))
        return [self.unread(item) if isinstance(item, str) else next(assessed) for item in scores]

    def unread(self, reason: str) -> Assessment:
        return Assessment(guards=(reason,), spans=())

    def _encode(self, documents: Sequence[Document]) -> list[Encoded | str]:
        return encode([document.text for document in documents], self._tokenizer, self._max_tokens)

    def _scores(self, encoded: list[Encoded]) -> Iterator[TaggerScores]:
        outputs = self.graph.run(_sequences(encoded))
        lexical, familiarity = self._lexical.score([item.words for item in encoded])
        neural = [out["emissions"].take(item.firsts, 0) for item, out in zip(encoded, outputs, strict=True)]
        emissions, end = np.stack([np.concatenate(neural), lexical]), 0
        transitions = np.stack([outputs[0]["transitions"], self._lexical.transitions])
        for item, share in zip(encoded, familiarity.tolist(), strict=True):
            yield TaggerScores(item, emissions[:, end : (end := end + len(item.words))], transitions, share)


def _sequences(encoded: Sequence[Encoded | str]) -> list[Inputs]:
    return [{"input_ids": e.ids, "shape_ids": e.shape_ids} for e in encoded if isinstance(e, Encoded)]


open_model = TaggerModel
