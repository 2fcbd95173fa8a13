"""An encoder with a CRF on top, beside a CRF on word features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.decision import Assessment
from sortgate.runtime.graph import Graph, Inputs, Outputs
from sortgate.runtime.model import Calibration
from sortgate.runtime.records import Document
from sortgate.runtime.tag.decode import ENCODER_ALONE, Scores, assess
from sortgate.runtime.tag.inputs import Encoded, encode
from sortgate.runtime.tag.labels import Labels
from sortgate.runtime.tag.lexical import lexical_emissions
from sortgate.runtime.tokenizer import FrozenTokenizer


class Model:
    """Scores are `Scores`, or the reason that a string has none."""

    def __init__(
        self, spec: dict[str, Any], tokenizer: FrozenTokenizer, graph: Graph, lexical: Mapping[str, NDArray]
    ) -> None:
        self.labels: Labels = spec["labels"]
        self.graph = graph
        self._max_tokens = spec["inputs"]["max_tokens"]
        self._tokenizer = tokenizer
        self._lexical = lexical

    def sequences(self, documents: Sequence[Document]) -> list[Inputs]:
        return _sequences(self._encode(documents))

    def score(self, documents: Sequence[Document]) -> list[Scores | str]:
        encoded = self._encode(documents)
        outputs = iter(self.graph.run(_sequences(encoded)))
        return [item if isinstance(item, str) else self._scores(item, next(outputs)) for item in encoded]

    def assess(self, scores: Sequence[Scores | str], calibration: Calibration | None) -> list[Assessment]:
        scored = [item for item in scores if isinstance(item, Scores)]
        assessed = iter(assess(scored, self.labels, calibration or ENCODER_ALONE))
        return [self.unread(item) if isinstance(item, str) else next(assessed) for item in scores]

    def unread(self, reason: str) -> Assessment:
        return Assessment(guards=(reason,), spans=())

    def _encode(self, documents: Sequence[Document]) -> list[Encoded | str]:
        return encode([document.text for document in documents], self._tokenizer, self._max_tokens)

    def _scores(self, encoded: Encoded, outputs: Outputs) -> Scores:
        lexical, familiarity = lexical_emissions(encoded.words, self._lexical)
        return Scores(
            encoded,
            emissions=np.stack([outputs["emissions"][encoded.firsts], lexical]),
            transitions=np.stack([outputs["transitions"], self._lexical["transitions"]]),
            familiarity=familiarity,
        )


def _sequences(encoded: Sequence[Encoded | str]) -> list[Inputs]:
    return [{"input_ids": e.ids, "shape_ids": e.shape_ids} for e in encoded if isinstance(e, Encoded)]
