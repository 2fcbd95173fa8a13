"""Train a classifier on windows. A window's subclass loss goes to the head of its true type."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from sortgate.data.rows import Row
from sortgate.kinds.classify.network import Classifier
from sortgate.kinds.classify.settings import ClassifierFinetuneSettings, ClassifierParams, SelectionSettings
from sortgate.kinds.classify.targets import IGNORED, head_f1, subclass_f1, targets
from sortgate.measure.calibration import ece
from sortgate.runtime.classify.inputs import Windower, Windows
from sortgate.runtime.classify.labels import TYPE_HEAD, Heads, log_prior
from sortgate.runtime.tokenizer import FrozenTokenizer
from sortgate.training.encoder import attention_mask, pad
from sortgate.training.finetune import Supervision
from sortgate.training.loop import Curve
from sortgate.training.objectives.masking import NO_WORD, Tokens

_WEIGHT_POWERS = {"none": 0.0, "sqrt": 0.5, "inverse": 1.0}


@dataclass(frozen=True)
class Window(Tokens):
    row: int


class ClassifierSupervision(Supervision[Window]):
    def __init__(
        self,
        network: Classifier,
        heads: Heads,
        tokenizer: FrozenTokenizer,
        train: Sequence[Row],
        validation: Sequence[Row],
        params: ClassifierParams,
        lexical: Mapping[str, NDArray],
    ) -> None:
        self.network = network
        self._heads = heads
        self._settings = params.finetune
        windower = Windower(**params.inputs.model_dump(), titles=any(row.title for row in train))
        self.inputs = asdict(windower)
        excerpter = windower.excerpter(lexical, heads)
        self._train, self._validation = (
            _windows(
                [windower.cut(windower.prepare(row.document), tokenizer, excerpter) for row in rows],
                tokenizer,
            )
            for rows in (train, validation)
        )
        self._known, self._truth = targets(train, heads), targets(validation, heads)
        self._groups = defaultdict(list)
        for position, row in enumerate(train):
            self._groups[row.group].append(position)

    def examples(self, rng: np.random.Generator) -> list[Window]:
        examples = []
        for members in self._groups.values():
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
            for head, logits in zip(self._heads, self._logits(batch), strict=True)
        ]
        return torch.stack(losses).sum() / len(batch)

    def validate(self) -> dict[str, float]:
        windows = sorted(
            (window for row in self._validation for window in row), key=lambda window: len(window.ids)
        )
        size = self._settings.batch_size
        logits = torch.cat(
            [torch.cat(self._logits(windows[i : i + size]), 1).cpu() for i in range(0, len(windows), size)]
        )
        rows = torch.tensor([window.row for window in windows])
        means = (
            torch.zeros(len(self._validation), logits.shape[1]).index_add(0, rows, logits)
            / rows.bincount()[:, None]
        )
        by_head = dict(
            zip(self._heads, means.split([len(classes) for classes in self._heads.values()], 1), strict=True)
        )
        predicted = {head: scores.argmax(1).numpy() for head, scores in by_head.items()}
        correct = predicted[TYPE_HEAD] == self._truth[TYPE_HEAD]
        return {
            "accuracy": float(correct.mean()),
            "type_f1": head_f1(self._truth[TYPE_HEAD], predicted[TYPE_HEAD]),
            "subclass_f1": subclass_f1(self._truth, predicted),
            "ece": ece(by_head[TYPE_HEAD].softmax(1).amax(1).numpy(), correct),
        }

    def select(self, curve: Curve) -> int:
        return select_epoch(curve, self._settings.selection)

    def _logits(self, batch: Sequence[Window]) -> tuple[torch.Tensor, ...]:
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


def _windows(cuts: Sequence[Windows], tokenizer: FrozenTokenizer) -> list[list[Window]]:
    """The auxiliary loss masks these token by token."""
    opening, closing = [NO_WORD] * len(tokenizer.opening), [NO_WORD] * len(tokenizer.closing)
    return [
        [
            Window(ids, [*opening, *range(len(ids) - len(opening + closing)), *closing], position)
            for ids in windows.ids
        ]
        for position, windows in enumerate(cuts)
    ]


supervise = ClassifierSupervision
