"""The classifier's network, and how it is trained on windows of text.

It has a head for the type, and one for the subclasses of each type that has any. A window's subclass loss
goes to the head of its true type. The heads read the mean and the maximum of the hidden states. A network
that starts from a probe reads the mean alone, at length one, and gives that as one more output.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel

from sortgate.data.rows import Row
from sortgate.progress import in_chunks
from sortgate.runtime.classify import TYPE_HEAD, Heads, log_prior
from sortgate.runtime.classify.inputs import masked, window_starts
from sortgate.runtime.encoder import EMBEDDING, FrozenTokenizer
from sortgate.text import Document, normalise
from sortgate.train import loop
from sortgate.train.classify.settings import (
    ClassifierFinetuneSettings,
    ClassifierInputSettings,
    SelectionSettings,
)
from sortgate.train.classify.targets import IGNORED, RowReader, epoch_figures, targets
from sortgate.train.encoder import Network, attention_mask, mean_state, pad, unit_length
from sortgate.train.kinds import Curve, Finetuned, TrainingData
from sortgate.train.loop import NO_WORD, Tokens
from sortgate.train.objectives import NetworkTrainer

if TYPE_CHECKING:
    from sortgate.train.classify.finetune import Probe

_WEIGHT_POWERS = {"none": 0.0, "sqrt": 0.5, "inverse": 1.0}


class Classifier(Network):
    def __init__(self, encoder: PreTrainedModel, heads: Heads) -> None:
        super().__init__()
        self.encoder = encoder
        self.probed = getattr(encoder.config, "probed", False)  # Saved with the encoder.
        self.output_names = (*heads, EMBEDDING) if self.probed else tuple(heads)
        self.sizes = [len(classes) for classes in heads.values()]
        self.top = nn.Linear((1 if self.probed else 2) * encoder.config.hidden_size, sum(self.sizes))

    def forward(
        self, input_ids: torch.Tensor, attention: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, ...]:
        hidden = self.encoder(input_ids, attention_mask=attention).last_hidden_state.float()
        mean = mean_state(hidden, attention)
        if self.probed:
            unit = unit_length(mean)
            return *self.top(unit).float().split(self.sizes, dim=1), unit
        if attention is not None:
            hidden = hidden.masked_fill(attention[..., None] == 0, -torch.inf)
        return self.top(torch.cat([mean, hidden.amax(dim=1)], dim=1)).float().split(self.sizes, dim=1)

    def set_heads(self, weights: NDArray) -> None:
        """Set the heads from [dimension, class], with the bias as the last row."""
        self.top.load_state_dict({"weight": torch.tensor(weights[:-1].T), "bias": torch.tensor(weights[-1])})


build = Classifier


def tokenise(
    texts: Sequence[str], tokenizer: FrozenTokenizer, settings: ClassifierInputSettings
) -> list[Tokens]:
    """Cut texts into windows with word boundaries, for pre-training."""
    width = settings.window_tokens - len(tokenizer.opening + tokenizer.closing)
    before, after = [NO_WORD] * len(tokenizer.opening), [NO_WORD] * len(tokenizer.closing)
    windows = []
    for text in texts:
        encoding = tokenizer.backend.encode(
            masked(Document(normalise(text)), settings.mask).text, add_special_tokens=False
        )
        ids, words = encoding.ids, [NO_WORD if word is None else word for word in encoding.word_ids]
        for start in window_starts(len(ids), width, settings.overlap_tokens, settings.max_windows):
            part = slice(start, start + width)
            windows.append(
                Tokens(tokenizer.opening + ids[part] + tokenizer.closing, before + words[part] + after)
            )
    return windows


@dataclass(frozen=True)
class Window(Tokens):
    row: int


class ClassifierTrainer(NetworkTrainer[Window]):
    network: Classifier

    def __init__(
        self,
        encoder: PreTrainedModel,
        data: TrainingData,
        inputs: ClassifierInputSettings,
        settings: ClassifierFinetuneSettings,
    ) -> None:
        self.network = Classifier(encoder, data.labels)
        self._heads: Heads = data.labels
        self._settings = settings
        reader = RowReader(data, inputs)
        self.inputs = asdict(reader.windower)
        self._cut = partial(_windows, reader, data.tokenizer)
        self._train, self._validation = self._cut(data.train), self._cut(data.validation)
        self._known, self._truth = targets(data.train, self._heads), targets(data.validation, self._heads)
        self._groups = defaultdict(list)
        for position, row in enumerate(data.train):
            self._groups[row.group].append(position)

    def examples(self, rng: np.random.Generator) -> list[Window]:
        examples, groups, settings = [], list(self._groups.values()), self._settings
        if settings.groups_per_epoch:
            groups = [groups[i] for i in rng.permutation(len(groups))[: settings.groups_per_epoch]]
        for members in groups:
            for row in rng.permutation(members)[: settings.rows_per_group]:
                first, *rest = self._train[row]
                windows = [first, *(rest[i] for i in rng.permutation(len(rest)))]
                examples += windows[: settings.windows_per_row]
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
        return epoch_figures(self._read(self._validation)[0], self._truth, self._heads)

    def _read(self, rows: Sequence[list[Window]]) -> list[NDArray]:
        """Return each row's logits, and its embedding if there is one, as means over its windows."""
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


class ProbeTrainer(ClassifierTrainer):
    """Fine-tunes from linear heads on the frozen encoder, and keeps the result only if it beats the probe."""

    def __init__(
        self,
        encoder: PreTrainedModel,
        probe: "Probe",
        inputs: ClassifierInputSettings,
        settings: ClassifierFinetuneSettings,
    ) -> None:
        encoder.config.probed = True
        super().__init__(encoder, probe.first_fold, inputs, settings)
        self.network.set_heads(probe.linear_heads())
        self._probe = probe

    def conclude(self, curve: Curve) -> Finetuned:
        self.network.to(loop.open_accelerator().device).eval()
        with torch.no_grad(), loop.autocast(self._settings):
            logits, vectors = self._read(self._validation)
            if self._probe.is_beaten_by(logits):
                _, training = self._read(self._cut(self._probe.first_fold_rows))
                result = self._probe.beside_network(training, vectors, logits, curve)
            else:
                print("Fine-tuning does not help on validation, so the probe is kept.", file=sys.stderr)
                result = self._probe.alone(curve)
        self.network.cpu()
        return result


def head_loss(
    head: str,
    logits: torch.Tensor,
    codes: torch.Tensor,
    classes: dict[str, int],
    settings: ClassifierFinetuneSettings,
) -> torch.Tensor:
    """Return a head's loss, summed over the batch. Class weights average one over the training rows."""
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
    """Return the position of the best epoch, and of equals the later."""
    least = max(epoch["type_f1"] for epoch in curve) - settings.type_f1_tolerance
    contenders = [i for i, epoch in enumerate(curve) if epoch["type_f1"] >= least]
    return max(contenders, key=lambda i: (curve[i]["ece"] < settings.max_ece, curve[i][settings.metric], i))


def _windows(reader: RowReader, tokenizer: FrozenTokenizer, rows: Sequence[Row]) -> list[list[Window]]:
    """Cut the rows into windows in which each token is a word, for the auxiliary loss to mask."""
    opening, closing = [NO_WORD] * len(tokenizer.opening), [NO_WORD] * len(tokenizer.closing)
    return [
        [
            Window(ids, [*opening, *range(len(ids) - len(opening + closing)), *closing], position)
            for ids in windows.ids
        ]
        for position, windows in enumerate(reader.cut(rows))
    ]
