"""Fine-tune a network, validate it after every epoch, and keep the epoch that its kind selects."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from sortgate.train.batches import Tokens, batches_by_length, in_memory
from sortgate.train.encoder import Network, prepare_for_training
from sortgate.train.kinds import Finetuned
from sortgate.train.loop import Checkpoints, Curve, Objective, TrainingPlan
from sortgate.train.objectives import MaskedLanguageModel, Masker, encoder_flops
from sortgate.train.settings import FinetuneSettings, MaskingSettings

Example = TypeVar("Example", bound=Tokens)


class NetworkTrainer(ABC, Generic[Example]):
    """A kind's part in fine-tuning."""

    network: Network
    inputs: dict[str, Any]
    """How text becomes sequences, for the model's spec."""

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

    def conclude(self, curve: Curve) -> Finetuned:
        """Finish the model, once the network has the selected epoch's weights."""
        return Finetuned(self.inputs, curve)


class _Objective(Objective):
    def __init__(self, trainer: NetworkTrainer, settings: FinetuneSettings, mask_id: int | None) -> None:
        super().__init__()
        self.network = trainer.network
        self.loss = trainer.loss
        self.mlm_weight = settings.mlm_weight

        def masker(masking: MaskingSettings) -> Masker:
            return Masker(masking, mask_id, self.network.encoder.config.vocab_size)

        self.dropper = masker(MaskingSettings(rate=settings.word_dropout)) if settings.word_dropout else None
        if self.mlm_weight:
            self.mlm = MaskedLanguageModel(self.network.encoder, masker(settings.mlm_masking))

    def forward(self, batch: Sequence[Tokens], done: float) -> torch.Tensor:
        loss = self.loss([self._drop_words(example) for example in batch])
        return loss + self.mlm_weight * self.mlm(batch, done) if self.mlm_weight else loss

    def flops(self, batch: Sequence[Tokens], done: float) -> float:
        return encoder_flops(self.network.encoder, batch) + (
            self.mlm.flops(batch, done) if self.mlm_weight else 0
        )

    def _drop_words(self, example: Tokens) -> Tokens:
        if not self.dropper:
            return example
        ids = np.where(self.dropper.choose(example.words), self.dropper.mask_id, example.ids)
        return replace(example, ids=ids.tolist())


def finetuning(trainer: NetworkTrainer, settings: FinetuneSettings, mask_id: int | None) -> TrainingPlan:
    network = trainer.network
    rng = np.random.default_rng(settings.seed)
    epochs = [batches_by_length(trainer.examples(rng), settings, rng) for _ in range(settings.epochs)]
    longest = max(len(example.ids) for batch in epochs[0] for example in batch)
    prepare_for_training(network.encoder, settings.dropout, longest, settings.gradient_checkpointing)
    network.encoder.get_input_embeddings().requires_grad_(not settings.freeze_embeddings)

    def after_epoch(epoch: int, checkpoints: Checkpoints) -> dict[str, float]:
        checkpoints.save(f"epoch-{epoch}", network.state_dict())
        return trainer.validate()

    objective = _Objective(trainer, settings, mask_id)
    return TrainingPlan(
        objective, in_memory(epochs), settings, {network.top: settings.head_learning_rate}, after_epoch
    )


def keep_selected(trainer: NetworkTrainer, curve: Curve, checkpoints: Checkpoints) -> Curve:
    """Leaves the network on the CPU, with the selected epoch's weights, and marks that epoch."""
    selected = trainer.select(curve)
    trainer.network.cpu().load_state_dict(checkpoints.load(f"epoch-{selected + 1}"))
    return [epoch | {"selected": int(position == selected)} for position, epoch in enumerate(curve)]
