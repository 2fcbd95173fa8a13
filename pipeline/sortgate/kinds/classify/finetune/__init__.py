"""Fine-tune a classifier from a probe on its frozen encoder, and keep the result only if it helps.

The probe is epoch 0. The best later epoch replaces it only if, beside the lexical model, it explains the
validation rows clearly better than the probe and its neighbours do.

Without a validation split, the probe is cross-validated. Fine-tuning is tried on one fold, which is then all
that validates it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import accumulate, takewhile, tee

import numpy as np
import torch
from numpy.typing import NDArray

from sortgate.data.rows import Row, folds
from sortgate.kinds.classify.finetune.probe import (
    Probe,
    clearly_lower,
    fit_probe,
    fused_losses,
    remember,
    self_trained,
    softening,
)
from sortgate.kinds.classify.finetune.supervision import ClassifierSupervision
from sortgate.kinds.classify.network import Classifier
from sortgate.kinds.classify.settings import ClassifierParams
from sortgate.kinds.classify.targets import Targets, name_rows, targets
from sortgate.runtime.classify.labels import Heads
from sortgate.runtime.tokenizer import FrozenTokenizer
from sortgate.training import devices
from sortgate.training.finetune import Conclusion
from sortgate.training.loop import Curve

_MAX_UNLABELLED_CHARACTERS = 400_000  # About half a minute of a small encoder on two cores.


def supervise(
    network: Classifier,
    heads: Heads,
    tokenizer: FrozenTokenizer,
    train: Sequence[Row],
    validation: Sequence[Row],
    params: ClassifierParams,
    lexical: Mapping[str, NDArray],
    unlabelled: Iterable[str] = (),
) -> ClassifierSupervision:
    supervision = ProbeSupervision if params.finetune.probe else ClassifierSupervision
    return supervision(network, heads, tokenizer, train, validation, params, lexical, unlabelled)


class ProbeSupervision(ClassifierSupervision):
    def __init__(
        self,
        network: Classifier,
        heads: Heads,
        tokenizer: FrozenTokenizer,
        train: Sequence[Row],
        validation: Sequence[Row],
        params: ClassifierParams,
        lexical: Mapping[str, NDArray],
        unlabelled: Iterable[str] = (),
    ) -> None:
        network.encoder.config.probed = True
        fitted, self._scored = next(folds(train, validation))
        first = [train[i] for i in fitted], [validation[i] for i in self._scored]
        super().__init__(Classifier(network.encoder, heads), heads, tokenizer, *first, params, lexical)
        self._frozen, self._lexical = deepcopy(network.encoder.state_dict()), lexical["lexical"]

        self._rows = [*train, *name_rows(heads)]
        self._folds = list(folds(self._rows, validation))
        texts = [Row(id="", text=text) for text in _sample(unlabelled)]
        self._vectors, extra = self._embed(self._rows), self._embed(texts) if texts else None
        place = {row.id: i for i, row in enumerate(train)}
        held_out = (
            self._vectors[[place[r.id] for r in validation]]
            if len(fitted) < len(train)
            else self._embed(validation)
        )

        truth, probes = targets(validation, heads), [self._fit(rows) for rows, _ in self._folds]
        self._held_out = self._out_of_fold(probes, held_out)
        self.network.set_heads(probes[0].weights * softening(self._held_out["encoder"], truth, heads))
        if extra is not None:
            others = [
                self._fit(rows, extra, start) for (rows, _), start in zip(self._folds, probes, strict=True)
            ]
            scores = self._out_of_fold(others, held_out)
            if helps := clearly_lower(
                self._losses(scores, truth), self._losses(self._held_out, truth), errors=1
            ):
                probes, self._held_out = others, scores
            print(f"{len(texts):,} unlabelled texts {'help' if helps else 'do not help'} on validation.")
            extra = extra if helps else None
        self._probe = probes[0] if len(fitted) == len(train) else self._fit(range(len(self._rows)), extra)
        self._epoch_zero = {"epoch": 0, "train_loss": 0, **self._figures(self._held_out["encoder"], truth)}

    def conclude(self, curve: Curve) -> Conclusion:
        if curve:
            with self._inference():
                logits, vectors = self._read(self._validation)
            own = {name: values[self._scored] for name, values in self._held_out.items()}
            losses = fused_losses([logits, self._lexical[self._scored]], self._truth, self._heads)
            if clearly_lower(losses, self._losses(own, self._truth, self._scored), errors=1):
                rows = [self._rows[i] for i in self._folds[0][0]]
                memory = remember(self._embed(rows), targets(rows, self._heads), self._heads)
                scores = Probe(self._probe.weights, memory).read(vectors) | {"encoder": logits}
                files = {"neighbours": memory, "held_out": scores | {"rows": np.array(self._scored)}}
                return Conclusion([self._epoch_zero | {"selected": 0}, *curve], files)
            print("Fine-tuning does not help on validation, so the probe is kept.")
        self.network.encoder.load_state_dict(self._frozen)
        self.network.set_heads(self._probe.weights)
        files = {
            "neighbours": self._probe.memory,
            "held_out": self._held_out | {"rows": np.arange(len(self._lexical))},
        }
        return Conclusion([self._epoch_zero | {"selected": 1}, *(e | {"selected": 0} for e in curve)], files)

    def _fit(
        self, rows: Sequence[int], unlabelled: NDArray | None = None, start: Probe | None = None
    ) -> Probe:
        data = self._vectors[rows], targets([self._rows[i] for i in rows], self._heads), self._heads
        probe = start or fit_probe(*data)
        return probe if unlabelled is None else self_trained(probe, *data, unlabelled)

    def _out_of_fold(self, probes: list[Probe], vectors: NDArray) -> dict[str, NDArray]:
        parts = [probe.read(vectors[scored]) for probe, (_, scored) in zip(probes, self._folds, strict=True)]
        order = np.concatenate([scored for _, scored in self._folds]).argsort()
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def _losses(
        self, scores: dict[str, NDArray], truth: Targets, rows: list[int] | slice = slice(None)
    ) -> NDArray:
        return fused_losses(
            [scores["encoder"], scores["neighbours"], self._lexical[rows]], truth, self._heads
        )

    def _embed(self, rows: Sequence[Row]) -> NDArray:
        with self._inference():
            return self._read(self._cut(rows))[1]

    @contextmanager
    def _inference(self) -> Iterator[None]:
        self.network.to(devices.accelerator().device).eval()
        with torch.no_grad(), devices.autocast(self._settings):
            yield
        self.network.cpu()


def _sample(texts: Iterable[str]) -> Iterator[str]:
    """Windows bound what is read of a long text, so it counts as a thousand characters at most."""
    texts, again = tee(texts)
    totals = accumulate(min(len(text), 1000) for text in again)
    return (
        text for _, text in zip(takewhile(_MAX_UNLABELLED_CHARACTERS.__ge__, totals), texts, strict=False)
    )
