"""Inference in a linear-chain CRF, for a batch of sequences of one length.

`emissions` is [sequence, position, tag]. `transitions` is [from, to] with one tag more, the last, which
stands for the start and the end of a sequence. A forbidden transition scores -inf.
"""

import numpy as np
from numpy.typing import NDArray

Paths = NDArray[np.int64]

_NEGLIGIBLE = -600.0  # Below the best tag's score. Raising a score to it can only lower a confidence.


def viterbi(emissions: NDArray, transitions: NDArray) -> Paths:
    """The best path of each sequence."""
    first, *rest = np.ascontiguousarray(emissions.transpose(1, 2, 0))  # Sequences last, for long inner loops.
    bests = [transitions[-1, :-1, None] + first]
    for emission in rest:
        bests.append((bests[-1][:, None] + transitions[:-1, :-1, None]).max(axis=0) + emission)
    path = [np.full(len(emissions), -1)]
    for best in reversed(bests):  # Finding again the one step that was taken is cheaper than noting them all.
        path.append((best + transitions[:-1, path[-1]]).argmax(axis=0))
    return np.stack(path[:0:-1], axis=1)


def path_score(emissions: NDArray, transitions: NDArray, paths: Paths) -> NDArray:
    edged = np.pad(paths, [(0, 0), (1, 1)], constant_values=-1)
    emitted = np.take_along_axis(emissions, paths[..., None], axis=2)[..., 0]
    return emitted.sum(axis=1) + transitions[edged[:, :-1], edged[:, 1:]].sum(axis=1)


def log_partition(emissions: NDArray, transitions: NDArray) -> NDArray:
    """The log of the sum, over all paths, of exp(score)."""
    return _log_sum_exp(_forward(emissions, transitions)[:, -1] + transitions[:-1, -1])


def marginals(emissions: NDArray, transitions: NDArray) -> NDArray:
    """[sequence, position, tag]: the probability of each tag at each position."""
    backward = _forward(emissions[:, ::-1], transitions.T)[:, ::-1]
    both = _forward(emissions, transitions) + backward - emissions
    return np.exp(both - log_partition(emissions, transitions)[:, None, None])


def _forward(emissions: NDArray, transitions: NDArray) -> NDArray:
    """Each log-sum-exp is a matrix product. It is einsum's, as BLAS rounds by the size of the batch."""
    peak = transitions[:-1, :-1].max(axis=0)
    odds, alphas = np.exp(transitions[:-1, :-1] - peak), [transitions[-1, :-1] + emissions[:, 0]]
    for position in range(1, emissions.shape[1]):
        top = alphas[-1].max(axis=1, keepdims=True)
        reach = np.einsum("sf,ft->st", np.exp(np.maximum(alphas[-1] - top, _NEGLIGIBLE)), odds)
        alphas.append(np.log(reach) + top + peak + emissions[:, position])
    return np.stack(alphas, axis=1)


def _log_sum_exp(values: NDArray) -> NDArray:
    """Over axis 1."""
    top = values.max(axis=1, keepdims=True)
    return np.log(np.exp(values - top).sum(axis=1)) + top[:, 0]
