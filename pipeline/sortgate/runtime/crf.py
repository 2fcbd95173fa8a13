"""Inference in a linear-chain CRF, for a batch of sequences of one length.

`emissions` is [sequence, position, tag]. `transitions` is [from, to] with one tag more, the last, which
stands for the start and the end of a sequence. A forbidden transition scores -inf.
"""

import numpy as np
from numpy.typing import NDArray

Paths = NDArray[np.int64]


def viterbi(emissions: NDArray, transitions: NDArray) -> Paths:
    """The best path of each sequence."""
    best, pointers = transitions[-1, :-1] + emissions[:, 0], []
    for position in range(1, emissions.shape[1]):
        steps = best[:, :, None] + transitions[:-1, :-1]
        pointers.append(steps.argmax(axis=1))
        best = steps.max(axis=1) + emissions[:, position]
    path, sequences = [(best + transitions[:-1, -1]).argmax(axis=1)], np.arange(len(emissions))
    for pointer in reversed(pointers):
        path.append(pointer[sequences, path[-1]])
    return np.stack(path[::-1], axis=1)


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
    alphas = [transitions[-1, :-1] + emissions[:, 0]]
    for position in range(1, emissions.shape[1]):
        alphas.append(_log_sum_exp(alphas[-1][:, :, None] + transitions[:-1, :-1]) + emissions[:, position])
    return np.stack(alphas, axis=1)


def _log_sum_exp(values: NDArray) -> NDArray:
    """Over axis 1."""
    top = values.max(axis=1, keepdims=True)
    return np.log(np.exp(values - top).sum(axis=1)) + top[:, 0]
