"""Train a classifier on windows. A window's subclass loss goes to the head of its true type.

Fine-tune a classifier from a probe on its frozen encoder, and keep the result only if it helps.

The probe is epoch 0. The best later epoch replaces it only if, beside the lexical model, it explains the
validation rows clearly better than the probe and its neighbours do.

Without a validation split, the probe is cross-validated. Fine-tuning is tried on one fold, which is then all
that validates it.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import partial
from itertools import accumulate, takewhile, tee

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch.nn import functional

from sortgate.certify.calibration import ece
from sortgate.data.rows import Row, folds
from sortgate.progress import in_chunks
from sortgate.runtime.classify import TYPE_HEAD, Heads, by_head, log_prior
from sortgate.runtime.classify.inputs import Excerpter, Windower
from sortgate.runtime.classify.lexical import LexicalModel
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.train import loop
from sortgate.train.classify.network import Classifier
from sortgate.train.classify.probe import (
    Probe,
    clearly_lower,
    fit_probe,
    fused_losses,
    remember,
    self_trained,
    softening,
)
from sortgate.train.classify.settings import ClassifierFinetuneSettings, ClassifierParams, SelectionSettings
from sortgate.train.classify.targets import IGNORED, Targets, head_f1, name_rows, subclass_f1, targets
from sortgate.train.encoder import attention_mask, pad
from sortgate.train.finetune import Conclusion, Supervision
from sortgate.train.loop import Curve
from sortgate.train.masking import NO_WORD, Tokens

_WEIGHT_POWERS = {"none": 0.0, "sqrt": 0.5, "inverse": 1.0}


@dataclass(frozen=True)
class Window(Tokens):
    row: int


class ClassifierSupervision(Supervision[Window]):
    network: Classifier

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
        self.network = network
        self._heads = heads
        self._settings = params.finetune
        windower = Windower(**params.inputs.model_dump(), titles=any(row.title for row in train))
        self.inputs = asdict(windower)
        excerpter = windower.excerpter(LexicalModel(lexical), heads) if windower.excerpts else None
        self._cut = partial(_windows, windower, tokenizer, excerpter)
        self._train, self._validation = self._cut(train), self._cut(validation)
        self._known, self._truth = targets(train, heads), targets(validation, heads)
        self._groups = defaultdict(list)
        for position, row in enumerate(train):
            self._groups[row.group].append(position)

    def examples(self, rng: np.random.Generator) -> list[Window]:
        examples, groups, most = [], list(self._groups.values()), self._settings.groups_per_epoch
        for members in [groups[i] for i in rng.permutation(len(groups))[:most]] if most else groups:
            for row in rng.permutation(members)[: self._settings.rows_per_group]:
                first, *rest = self._train[row]
                examples += [first, *(rest[i] for i in rng.permutation(len(rest)))][
                    : self._settings.windows_per_row
                ]
        return examples

    def loss(self, batch: Sequence[Window]) -> torch.Tensor:
        rows = [window.row for window in batch]
        losses = [
            head_loss(
                head, logits, torch.from_numpy(self._known[head][rows]), self._heads[head], self._settings
            )
            for head, logits in zip(self._heads, self._outputs(batch), strict=False)
        ]
        return torch.stack(losses).sum() / len(batch)

    def validate(self) -> dict[str, float]:
        return self._figures(self._read(self._validation)[0], self._truth)

    def _figures(self, logits: NDArray, truth: Targets) -> dict[str, float]:
        scores = by_head(logits, self._heads)
        predicted = {head: own.argmax(axis=1) for head, own in scores.items()}
        correct = predicted[TYPE_HEAD] == truth[TYPE_HEAD]
        return {
            "accuracy": float(correct.mean()),
            "type_f1": head_f1(truth[TYPE_HEAD], predicted[TYPE_HEAD]),
            "subclass_f1": subclass_f1(truth, predicted),
            "ece": ece(softmax(scores[TYPE_HEAD], axis=1).max(axis=1), correct),
        }

    def _read(self, rows: Sequence[list[Window]]) -> list[NDArray]:
        """Each row's logits, and its embedding if the network gives one, as means over its windows."""
        windows = sorted(
            ((w, i) for i, row in enumerate(rows) for w in row), key=lambda pair: len(pair[0].ids)
        )
        batches = in_chunks([window for window, _ in windows], "reading", self._settings.batch_size)
        outputs = torch.cat([torch.cat(self._outputs(batch), 1).cpu() for batch in batches])
        owners = torch.tensor([owner for _, owner in windows])
        means = (
            torch.zeros(len(rows), outputs.shape[1]).index_add(0, owners, outputs)
            / owners.bincount()[:, None]
        )
        return np.hsplit(means.numpy(), [sum(self.network.sizes)])

    def select(self, curve: Curve) -> int:
        return select_epoch(curve, self._settings.selection)

    def _outputs(self, batch: Sequence[Window]) -> tuple[torch.Tensor, ...]:
        ids, device = [window.ids for window in batch], self.network.encoder.device
        return self.network(pad(ids, device=device), attention_mask(ids, device))


def head_loss(
    head: str,
    logits: torch.Tensor,
    codes: torch.Tensor,
    classes: dict[str, int],
    settings: ClassifierFinetuneSettings,
) -> torch.Tensor:
    """Summed over the batch. Class weights average one over the training rows."""
    prior = torch.from_numpy(log_prior(classes)).to(logits)
    weights = torch.exp(-_WEIGHT_POWERS[settings.class_weights] * prior)
    weights = weights / (weights * prior.exp()).sum()
    if head == TYPE_HEAD:
        smoothing = settings.label_smoothing
    else:
        smoothing, weights = settings.sublabel_smoothing, weights * settings.sublabel_weight
        logits = logits + settings.logit_adjustment * prior
    codes = codes.to(logits.device)
    losses = functional.cross_entropy(
        logits, codes, ignore_index=IGNORED, reduction="none", label_smoothing=smoothing
    )
    return (losses * weights[codes]).sum()


def select_epoch(curve: Curve, settings: SelectionSettings) -> int:
    """Of equals, the later epoch."""
    least = max(epoch["type_f1"] for epoch in curve) - settings.type_f1_tolerance
    contenders = [i for i, epoch in enumerate(curve) if epoch["type_f1"] >= least]
    return max(contenders, key=lambda i: (curve[i]["ece"] < settings.max_ece, curve[i][settings.metric], i))


def _windows(
    windower: Windower, tokenizer: FrozenTokenizer, excerpter: Excerpter | None, rows: Sequence[Row]
) -> list[list[Window]]:
    """The auxiliary loss masks these token by token."""
    cuts = (windower.cut(windower.prepare(row.document), tokenizer, excerpter) for row in rows)
    opening, closing = [NO_WORD] * len(tokenizer.opening), [NO_WORD] * len(tokenizer.closing)
    return [
        [
            Window(ids, [*opening, *range(len(ids) - len(opening + closing)), *closing], position)
            for ids in windows.ids
        ]
        for position, windows in enumerate(cuts)
    ]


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
            print(
                f"{len(texts):,} unlabelled texts {'help' if helps else 'do not help'} on validation.",
                file=sys.stderr,
            )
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
            print("Fine-tuning does not help on validation, so the probe is kept.", file=sys.stderr)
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
        self.network.to(loop.open_accelerator().device).eval()
        with torch.no_grad(), loop.autocast(self._settings):
            yield
        self.network.cpu()


def _sample(texts: Iterable[str]) -> Iterator[str]:
    """Windows bound what is read of a long text, so it counts as a thousand characters at most."""
    texts, again = tee(texts)
    totals = accumulate(min(len(text), 1000) for text in again)
    return (
        text for _, text in zip(takewhile(_MAX_UNLABELLED_CHARACTERS.__ge__, totals), texts, strict=False)
    )
