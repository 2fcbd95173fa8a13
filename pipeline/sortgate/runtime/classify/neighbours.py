"""Score a text by the similarity of its embedding to those of the training rows.

Vectors are centred, scaled to one length and rounded to small whole numbers. The kernel and its coefficients
are whole numbers too. Every sum is then exact in whatever order it is taken, so a text's scores do not depend
on its batch.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

_LENGTH = 400
_KERNEL_DECAY = 2
_KERNEL_STEPS = 2**16
_BLOCK_PRODUCTS = 2**20  # Few enough to stay in the processor's cache.
_VOTE_SCALE = 10  # Brings similarities to about the scale of logits.


def rounded(vectors: NDArray, centre: NDArray) -> NDArray[np.int8]:
    centred = vectors.astype(float) - centre
    lengths = np.sqrt(np.square(centred).sum(axis=1, keepdims=True)).clip(1e-9)
    scale = min(_LENGTH, 25 * np.sqrt(centred.shape[1]))  # Five deviations of one element fit in a byte.
    return (centred / lengths * scale).round().clip(-127, 127).astype(np.int8)


def squared_length(vectors: NDArray[np.float32]) -> float:
    """Return the product of two rounded vectors that stands for a cosine of one."""
    return float(np.square(vectors).sum(axis=1).max()) or 1.0


def to_kernel(products: NDArray[np.float32], unit: float) -> NDArray[np.float32]:
    """Turn the products of rounded vectors into a Gaussian kernel, in place."""
    products -= unit
    products *= _KERNEL_DECAY / unit
    return np.exp(products, out=products)


class Neighbours:
    def __init__(self, arrays: Mapping[str, NDArray], columns: int) -> None:
        """`columns` counts the classes of all heads. The first `labelled` vectors have true labels."""
        self._centre, self._labelled = arrays["centre"], int(arrays["labelled"])
        self._vectors = arrays["vectors"].astype(np.float32)
        self._unit, self._columns = squared_length(self._vectors), columns
        self._coefficients = None
        if "coefficients" in arrays:
            self._coefficients = arrays["coefficients"].astype(float)
            self._step = float(arrays["coefficient_step"]) / _KERNEL_STEPS
        else:  # In format 2, each row has its column for the type and for the subclass.
            self._members = [np.flatnonzero((arrays["classes"] == c).any(axis=1)) for c in range(columns)]

    def read(self, vectors: NDArray) -> tuple[NDArray, NDArray]:
        """Return the scores, [text, column], and each text's similarity to the nearest labelled row."""
        queries = rounded(vectors, self._centre).astype(np.float32)
        scores, nearest = np.zeros((len(queries), self._columns)), np.zeros(len(queries))
        size = max(_BLOCK_PRODUCTS // len(self._vectors), 128)
        for block in (slice(start, start + size) for start in range(0, len(queries), size)):
            products = queries[block] @ self._vectors.T
            nearest[block] = products[:, : self._labelled].max(axis=1)
            scores[block] = self._votes(products) if self._coefficients is None else self._ridge(products)
        return scores, nearest / self._unit

    def _ridge(self, products: NDArray[np.float32]) -> NDArray:
        kernel = to_kernel(products, self._unit)
        kernel *= _KERNEL_STEPS
        return np.rint(kernel, out=kernel).astype(float) @ self._coefficients * self._step

    def _votes(self, products: NDArray[np.float32]) -> NDArray:
        """Return the mean similarity of each class's two nearest rows, which is what format 2 scores."""
        votes = np.zeros((len(products), self._columns))
        for column, members in enumerate(self._members):
            if count := min(len(members), 2):
                votes[:, column] = np.partition(products[:, members], -count)[:, -count:].mean(axis=1)
        return votes * _VOTE_SCALE / self._unit
