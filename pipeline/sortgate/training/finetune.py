"""Fine-tune a network, validate it after every epoch, and keep the epoch that its kind selects."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import torch
from safetensors.torch import load_model, save_model
from torch import nn

from sortgate.models.checkpoint import Network
from sortgate.models.encoder import prepare_for_training
from sortgate.training.loop import autocast, batches_by_length, train
from sortgate.training.objectives.masking import Masker, Tokens
from sortgate.training.objectives.mlm import MaskedLanguageModel
from sortgate.training.settings import FinetuneSettings, MaskingSettings

Example = TypeVar("Example", bound=Tokens)
Curve = list[dict[str, float]]
"""Per epoch: the training loss, and the validation figures."""


class Supervision(ABC, Generic[Example]):
    """A kind's part in fine-tuning."""

    network: Network

    @abstractmethod
    def examples(self, rng: np.random.Generator) -> Sequence[Example]:
        """One epoch's worth."""

    @abstractmethod
    def loss(self, batch: Sequence[Example]) -> torch.Tensor: ...

    @abstractmethod
    def validate(self) -> dict[str, float]: ...

    @abstractmethod
    def select(self, curve: Curve) -> int:
        """The position of the epoch to keep."""


class _Objective(nn.Module):
    def __init__(self, supervision: Supervision, settings: FinetuneSettings, mask_id: int | None) -> None:
        super().__init__()
        self.network = supervision.network
        self.loss = supervision.loss
        self.mlm_weight = settings.mlm_weight

        def masker(masking: MaskingSettings) -> Masker:
            return Masker(masking, mask_id, self.network.encoder.config.vocab_size, settings.seed)

        self.dropper = masker(MaskingSettings(rate=settings.word_dropout)) if settings.word_dropout else None
        if self.mlm_weight:
            self.mlm = MaskedLanguageModel(self.network.encoder, masker(settings.mlm_masking))

    def forward(self, batch: Sequence[Tokens], done: float) -> torch.Tensor:
        loss = self.loss([self._drop_words(example) for example in batch])
        return loss + self.mlm_weight * self.mlm(batch, done) if self.mlm_weight else loss

    def _drop_words(self, example: Tokens) -> Tokens:
        if not self.dropper:
            return example
        ids = np.where(self.dropper.choose(example.words), self.dropper.mask_id, example.ids)
        return replace(example, ids=ids.tolist())


def finetune(supervision: Supervision, settings: FinetuneSettings, mask_id: int | None) -> Curve:
    """Leaves the network on the CPU, with the selected epoch's weights."""
    network = supervision.network
    rng = np.random.default_rng(settings.seed)
    epochs = [
        batches_by_length(
            supervision.examples(rng), lambda example: len(example.ids), settings.batch_size, rng
        )
        for _ in range(settings.epochs)
    ]
    longest = max(len(example.ids) for batch in epochs[0] for example in batch)
    prepare_for_training(network.encoder, settings.dropout, longest)
    network.encoder.get_input_embeddings().requires_grad_(not settings.freeze_embeddings)
    objective = _Objective(supervision, settings, mask_id)

    curve: Curve = []
    with tempfile.TemporaryDirectory() as scratch:
        for loss in train(objective, epochs, settings, {network.top: settings.head_learning_rate}):
            save_model(network, str(Path(scratch, str(len(curve)))))
            with torch.no_grad(), autocast(settings):
                curve.append({"epoch": len(curve) + 1, "train_loss": loss, **supervision.validate()})
        selected = supervision.select(curve)
        load_model(network.cpu(), Path(scratch, str(selected)))
    return [epoch | {"selected": int(position == selected)} for position, epoch in enumerate(curve)]
