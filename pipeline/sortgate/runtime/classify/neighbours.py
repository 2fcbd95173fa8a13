"""Each class's nearest training rows, in the encoder's embedding.

Vectors are centred, scaled to one length and rounded to small whole numbers. Their products are then exact in
fp32, in whatever order they are summed, so a text's similarities do not depend on its batch.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

EMBEDDING = "text_embedding"
"""The graph's output: a window's mean hidden state, at length one."""

_LENGTH = 400
_SHARPNESS = 10  # Brings similarities to about the scale of logits.


def rounded(vectors: NDArray, centre: NDArray) -> NDArray[np.int8]:
    centred = vectors.astype(float) - centre
    lengths = np.sqrt(np.square(centred).sum(axis=1, keepdims=True)).clip(1e-9)
    scale = min(_LENGTH, 25 * np.sqrt(centred.shape[1]))  # Five deviations of one element fit in a byte.
    return (centred / lengths * scale).round().clip(-127, 127).astype(np.int8)


class Neighbours:
    def __init__(self, arrays: Mapping[str, NDArray], columns: int) -> None:
        """`classes` is [row, level]: each row's column among all heads' logits, or -1."""
        self._centre, self._labelled = arrays["centre"], int(arrays["labelled"])
        self._vectors = arrays["vectors"].astype(np.float32)
        self._unit = float(np.square(self._vectors).sum(axis=1).max()) or 1.0
        self._members = [np.flatnonzero((arrays["classes"] == c).any(axis=1)) for c in range(columns)]

    def read(self, vectors: NDArray) -> tuple[NDArray, NDArray]:
        """[text, column]: the mean similarity of the two nearest rows. Then the nearest labelled row's."""
        products = rounded(vectors, self._centre).astype(np.float32) @ self._vectors.T
        votes = np.zeros((len(vectors), len(self._members)))
        for column, members in enumerate(self._members):
            if count := min(len(members), 2):
                votes[:, column] = np.partition(products[:, members], -count)[:, -count:].mean(axis=1)
        return votes * _SHARPNESS / self._unit, products[:, : self._labelled].max(axis=1).astype(
            float
        ) / self._unit
