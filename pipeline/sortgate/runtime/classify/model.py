"""An encoder over a bounded number of windows, beside a lexical model that reads everything."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sortgate.runtime.classify.decode import Scores, assess, encoder_alone
from sortgate.runtime.classify.inputs import Windower, Windows
from sortgate.runtime.classify.labels import Heads
from sortgate.runtime.classify.lexical import read_lexically
from sortgate.runtime.decision import Assessment
from sortgate.runtime.graph import Graph, Inputs
from sortgate.runtime.model import Calibration
from sortgate.runtime.records import Document
from sortgate.runtime.tokenizer import FrozenTokenizer


class Model:
    """Scores are `Scores`, or the reason that a document has none."""

    def __init__(
        self, spec: dict[str, Any], tokenizer: FrozenTokenizer, graph: Graph, lexical: Mapping[str, NDArray]
    ) -> None:
        self.heads: Heads = spec["labels"]
        self.graph = graph
        self._windower = Windower(**spec["inputs"])
        self._cut = partial(
            self._windower.cut, tokenizer=tokenizer, excerpter=self._windower.excerpter(lexical, self.heads)
        )
        self._lexical = lexical
        self._head_ends = np.cumsum([len(classes) for classes in self.heads.values()])[:-1]

    def sequences(self, documents: Sequence[Document]) -> list[Inputs]:
        readable = [item for item in map(self._prepare, documents) if isinstance(item, Document)]
        return _sequences(list(map(self._cut, readable)))

    def score(self, documents: Sequence[Document]) -> list[Scores | str]:
        prepared = [self._prepare(document) for document in documents]
        readable = [item for item in prepared if isinstance(item, Document)]
        cuts = list(map(self._cut, readable))
        outputs = iter(self.graph.run(_sequences(cuts)))
        scores = []
        for document, windows in zip(readable, cuts, strict=True):
            logits = list(islice(outputs, len(windows.ids)))
            encoder = {head: np.stack([window[head] for window in logits]) for head in self.heads}
            joined, known_pairs = read_lexically(document, self._lexical)
            lexical = dict(zip(self.heads, np.split(joined, self._head_ends), strict=True))
            scores.append(Scores(encoder, lexical, known_pairs, windows.read))
        scored = iter(scores)
        return [next(scored) if isinstance(item, Document) else item for item in prepared]

    def assess(self, scores: Sequence[Scores | str], calibration: Calibration | None) -> list[Assessment]:
        calibration = calibration or encoder_alone(self.heads)
        return [self.unread(s) if isinstance(s, str) else assess(s, self.heads, calibration) for s in scores]

    def unread(self, reason: str) -> Assessment:
        return Assessment(guards=(reason,))

    def _prepare(self, document: Document) -> Document | str:
        if max(len(document.text), len(document.title)) > self._windower.max_characters:
            return "oversized"
        prepared = self._windower.prepare(document)
        return prepared if prepared.text else "empty"


def _sequences(cuts: list[Windows]) -> list[Inputs]:
    return [{"input_ids": ids} for windows in cuts for ids in windows.ids]
