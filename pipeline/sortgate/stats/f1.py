"""F1 on integer class codes, quick enough to bootstrap. A negative prediction is a miss and no class."""

import numpy as np
from numpy.typing import NDArray


def f1_per_class(truth: NDArray, predicted: NDArray, classes: int) -> NDArray[np.float64]:
    """NaN for a class that is absent from the truth."""
    support = np.bincount(truth, minlength=classes)
    claimed = np.bincount(predicted[predicted >= 0], minlength=classes)
    hits = np.bincount(truth[truth == predicted], minlength=classes)
    return np.divide(2 * hits, support + claimed, out=np.full(classes, np.nan), where=support > 0)


def macro_f1(truth: NDArray, predicted: NDArray) -> float:
    """The mean over the classes present in the truth; NaN of no rows."""
    if not len(truth):
        return np.nan
    return float(np.nanmean(f1_per_class(truth, predicted, int(max(truth.max(), predicted.max())) + 1)))
