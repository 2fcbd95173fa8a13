"""Train a classifier on windows. A window's subclass loss goes to the head of its true type."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch.nn import functional

from sortgate.data.rows import Row
from sortgate.kinds.classify.network import Classifier
from sortgate.kinds.classify.settings import ClassifierFinetuneSettings, ClassifierParams, SelectionSettings
from sortgate.kinds.classify.targets import IGNORED, Targets, head_f1, subclass_f1, targets
from sortgate.measure.calibration import ece
from sortgate.progress import in_chunks
from sortgate.runtime.classify.inputs import Excerpter, Windower
from sortgate.runtime.classify.labels import TYPE_HEAD, Heads, by_head, log_prior
from sortgate.runtime.classify.lexical import LexicalModel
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
