"""What the loop minimises, in pre-training and in fine-tuning.

Pre-training has three objectives: masked words; next-token prediction and then masked words; and ELECTRA's
replaced-token detection, in which a small generator fills the masks and the encoder finds what it changed.
Fine-tuning takes its loss from a kind's `NetworkTrainer`, and may add masked words to it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional
from transformers import ElectraConfig, ElectraModel, PreTrainedModel

from sortgate.errors import SortgateError
from sortgate.train.encoder import Network, attention_mask, pad, prepare_for_training
from sortgate.train.kinds import Curve, Finetuned
from sortgate.train.loop import (
    NO_WORD,
    BatchStream,
    Checkpoints,
    Objective,
    Tokens,
    TrainingPlan,
    batches_by_length,
    in_memory,
)
from sortgate.train.settings import FinetuneSettings, MaskingSettings, PretrainSettings


@dataclass(frozen=True)
class MaskedBatch:
    original: torch.Tensor
    corrupted: torch.Tensor
    chosen: torch.Tensor
    attention: torch.Tensor


class Masker:
    def __init__(self, settings: MaskingSettings, mask_id: int | None, vocabulary_size: int) -> None:
        if mask_id is None:
            raise SortgateError("The tokenizer has no mask token, which masked objectives need.")
        self.vocabulary_size = vocabulary_size
        self.mask_id = mask_id
        self.settings = settings

    def choose(self, words: Sequence[int]) -> NDArray[np.bool_]:
        """Choose the tokens to predict. Each word has probability `rate`, however short the text."""
        rate, span = self.settings.rate, self.settings.mean_span_words
        index = np.asarray(words)
        index = np.where(index == NO_WORD, NO_WORD, index - index[index != NO_WORD].min(initial=index.max()))
        draws = torch.rand(max(index.max() + 1, 1)).numpy()
        hidden = draws < rate
        if span > 1:  # A two-state chain with the same rate, whose hidden runs have that mean length.
            leave = min(1 / span, 1 - rate)
            enter = leave * rate / (1 - rate)
            for word in range(1, len(draws)):
                hidden[word] = draws[word] < (1 - leave if hidden[word - 1] else enter)
        return hidden[index] & (index != NO_WORD)

    def __call__(self, batch: Sequence[Tokens], device: torch.device) -> MaskedBatch:
        """Corrupt a batch as BERT does: of the chosen tokens, 80% become the mask and 10% a random token."""
        original = pad([tokens.ids for tokens in batch], device=device)
        chosen = pad([self.choose(tokens.words).tolist() for tokens in batch], device=device).bool()
        draws = torch.rand(original.shape).to(device)
        random = torch.randint(self.vocabulary_size, original.shape).to(device)
        hidden = torch.where(draws < 0.8, self.mask_id, torch.where(draws < 0.9, random, original))
        attention = attention_mask([tokens.ids for tokens in batch], device)
        return MaskedBatch(original, torch.where(chosen, hidden, original), chosen, attention)


def encoder_flops(encoder: PreTrainedModel, batch: Sequence[Tokens]) -> float:
    """Count six operations for each weight and token, and attention's (Kaplan et al., 2020)."""
    matrices = (
        m.weight for n, m in encoder.named_modules() if isinstance(m, nn.Linear) and "pooler" not in n
    )
    per_token = 6 * sum(matrix.numel() for matrix in matrices)
    per_pair = 12 * encoder.config.num_hidden_layers * encoder.config.hidden_size
    return float(sum(len(tokens.ids) * (per_token + per_pair * len(tokens.ids)) for tokens in batch))


def embedding_table(encoder: PreTrainedModel) -> torch.Tensor:
    return encoder.get_input_embeddings().get_parameter("weight")


class TokenHead(nn.Module):
    """Predicts tokens through the encoder's own embeddings. It starts fresh, so any encoder will do."""

    def __init__(self, encoder: PreTrainedModel) -> None:
        super().__init__()
        vocabulary_size, width = embedding_table(encoder).shape
        self.transform = nn.Sequential(
            nn.Linear(encoder.config.hidden_size, width), nn.GELU(), nn.LayerNorm(width)
        )
        self.bias = nn.Parameter(torch.zeros(vocabulary_size))

    def forward(self, hidden: torch.Tensor, embeddings: torch.Tensor) -> torch.Tensor:
        return functional.linear(self.transform(hidden), embeddings, self.bias).float()


def token_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the mean cross-entropy, which is zero and not NaN if no token was chosen."""
    return functional.cross_entropy(logits, targets, reduction="sum") / max(len(targets), 1)


class MaskedLanguageModel(Objective):
    def __init__(self, encoder: PreTrainedModel, masker: Masker) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = TokenHead(encoder)
        self.masker = masker

    def predict(self, masked: MaskedBatch) -> torch.Tensor:
        """Return the logits at the chosen positions."""
        hidden = self.encoder(masked.corrupted, attention_mask=masked.attention).last_hidden_state
        return self.head(hidden[masked.chosen], embedding_table(self.encoder))

    def forward(self, batch: Sequence[Tokens], done: float) -> torch.Tensor:
        masked = self.masker(batch, self.encoder.device)
        return token_loss(self.predict(masked), masked.original[masked.chosen])

    def flops(self, batch: Sequence[Tokens], done: float) -> float:
        predicted = self.predicted_share(done) * sum(len(tokens.ids) for tokens in batch)
        return encoder_flops(self.encoder, batch) + 6 * predicted * embedding_table(self.encoder).numel()

    def predicted_share(self, done: float) -> float:
        return self.masker.settings.rate


class CausalThenMasked(MaskedLanguageModel):
    def __init__(self, encoder: PreTrainedModel, masker: Masker, causal_share: float) -> None:
        super().__init__(encoder, masker)
        self.causal_share = causal_share
        self._refuse_look_ahead()

    def causal_states(self, ids: torch.Tensor) -> torch.Tensor:
        """Encode with the future hidden, which hides the padding on the right too."""
        rows, length = ids.shape
        future = torch.full((length, length), -torch.inf, device=ids.device).triu(1)
        return self.encoder(ids, attention_mask=future.expand(rows, 1, length, length)).last_hidden_state

    def forward(self, batch: Sequence[Tokens], done: float) -> torch.Tensor:
        if done >= self.causal_share:
            return super().forward(batch, done)
        sequences = [tokens.ids for tokens in batch]
        ids = pad(sequences, device=self.encoder.device)
        has_next = attention_mask(sequences, self.encoder.device)[:, 1:].bool()
        logits = self.head(self.causal_states(ids)[:, :-1][has_next], embedding_table(self.encoder))
        return token_loss(logits, ids[:, 1:][has_next])

    def predicted_share(self, done: float) -> float:
        return super().predicted_share(done) if done >= self.causal_share else 1

    @torch.no_grad()
    def _refuse_look_ahead(self) -> None:
        """Refuse an architecture that ignores a causal mask, since it would learn to copy."""
        self.encoder.eval()
        try:
            states = self.causal_states(torch.tensor([[5, 6, 7], [5, 6, 8]], device=self.encoder.device))
            blind = torch.allclose(states[0, :2], states[1, :2], atol=1e-5)
        except (RuntimeError, ValueError):
            blind = False
        if not blind:
            raise SortgateError(
                f"A {self.encoder.config.model_type} encoder cannot be made causal. Use mlm or rtd."
            )


_DETECTION_WEIGHT = 50  # As in the paper: a binary loss is small beside one over the vocabulary.


class ReplacedTokenDetection(Objective):
    def __init__(self, encoder: PreTrainedModel, masker: Masker, max_tokens: int) -> None:
        super().__init__()
        self.generator = MaskedLanguageModel(_generator(encoder, max_tokens), masker)
        self.encoder = encoder
        hidden = encoder.config.hidden_size
        self.head = nn.Sequential(nn.Linear(hidden, hidden), nn.GELU(), nn.Linear(hidden, 1))

    def detect(self, ids: torch.Tensor, attention: torch.Tensor) -> torch.Tensor:
        """Return each token's logit for having been replaced."""
        return self.head(self.encoder(ids, attention_mask=attention).last_hidden_state)[..., 0].float()

    def forward(self, batch: Sequence[Tokens], done: float) -> torch.Tensor:
        masked = self.generator.masker(batch, self.encoder.device)
        logits = self.generator.predict(masked)
        cumulative = logits.detach().softmax(-1).cumsum(-1)
        draws = torch.rand(len(logits), 1, device=logits.device) * cumulative[:, -1:]
        # NaN sorts past the last token. Clamped, it goes on to the loop's check on the loss.
        guesses = torch.searchsorted(cumulative, draws)[:, 0].clamp(max=logits.shape[1] - 1)
        filled = masked.original.masked_scatter(masked.chosen, guesses)

        real = masked.attention.bool()
        replaced = (filled != masked.original)[real].float()  # A lucky guess counts as original.
        detection = functional.binary_cross_entropy_with_logits(
            self.detect(filled, masked.attention)[real], replaced
        )
        return token_loss(logits, masked.original[masked.chosen]) + _DETECTION_WEIGHT * detection

    def flops(self, batch: Sequence[Tokens], done: float) -> float:
        return self.generator.flops(batch, done) + encoder_flops(self.encoder, batch)


def _generator(encoder: PreTrainedModel, max_tokens: int) -> PreTrainedModel:
    """Build a generator a third as deep as the encoder, whose token embeddings it shares."""
    vocabulary_size, width = embedding_table(encoder).shape
    heads = max(width // 32, 1)
    config = ElectraConfig(
        vocab_size=vocabulary_size,
        embedding_size=width,
        num_hidden_layers=max(encoder.config.num_hidden_layers // 3, 1),
        num_attention_heads=heads,
        hidden_size=32 * heads,
        intermediate_size=128 * heads,
        max_position_embeddings=max_tokens,
    )
    generator = ElectraModel(config)
    generator.set_input_embeddings(encoder.get_input_embeddings())
    prepare_for_training(generator, 0.0, max_tokens)
    return generator


def pretraining(
    encoder: PreTrainedModel,
    stream: BatchStream,
    settings: PretrainSettings,
    mask_id: int | None,
    max_tokens: int,
) -> TrainingPlan:
    prepare_for_training(encoder, settings.dropout, max_tokens, settings.gradient_checkpointing)
    return TrainingPlan(build_objective(encoder, settings, mask_id, max_tokens), stream, settings)


def build_objective(
    encoder: PreTrainedModel, settings: PretrainSettings, mask_id: int | None, max_tokens: int
) -> Objective:
    masker = Masker(settings.masking, mask_id, encoder.config.vocab_size)
    match settings.objective:
        case "rtd":
            return ReplacedTokenDetection(encoder, masker, max_tokens)
        case "clm_mlm":
            return CausalThenMasked(encoder, masker, settings.causal_share)
        case _:
            return MaskedLanguageModel(encoder, masker)


Example = TypeVar("Example", bound=Tokens)


class NetworkTrainer(ABC, Generic[Example]):
    """A kind's network, with its examples, its loss and its validation."""

    network: Network
    inputs: dict[str, Any]
    """How text becomes sequences, for the model's spec."""

    @abstractmethod
    def examples(self, rng: np.random.Generator) -> Sequence[Example]:
        """Return one epoch's examples."""

    @abstractmethod
    def loss(self, batch: Sequence[Example]) -> torch.Tensor: ...

    @abstractmethod
    def validate(self) -> dict[str, float]: ...

    @abstractmethod
    def select(self, curve: Curve) -> int:
        """Return the position of the epoch to keep."""

    def conclude(self, curve: Curve) -> Finetuned:
        """Finish the model, once the network has the selected epoch's weights."""
        return Finetuned(self.inputs, curve)


class _FinetuningObjective(Objective):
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
        auxiliary = self.mlm.flops(batch, done) if self.mlm_weight else 0
        return encoder_flops(self.network.encoder, batch) + auxiliary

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

    objective = _FinetuningObjective(trainer, settings, mask_id)
    return TrainingPlan(
        objective, in_memory(epochs), settings, {network.top: settings.head_learning_rate}, after_epoch
    )


def keep_selected(trainer: NetworkTrainer, curve: Curve, checkpoints: Checkpoints) -> Curve:
    """Load the selected epoch's weights on the CPU, and return the curve with that epoch marked."""
    selected = trainer.select(curve)
    trainer.network.cpu().load_state_dict(checkpoints.load(f"epoch-{selected + 1}"))
    return [epoch | {"selected": int(position == selected)} for position, epoch in enumerate(curve)]
