"""What the `pretrain` and `finetune` sections of a task share, and all of `pretrain`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sortgate.settings import OpenShare, Settings, Share


class LoopSettings(Settings):
    epochs: PositiveInt = 3
    max_steps: PositiveInt | None = None
    """Stops early, with the schedule fitted to the steps that are run."""
    batch_size: PositiveInt = 16
    batch_tokens: PositiveInt | None = None
    """Fills each training batch up to this many tokens, padding included, in place of `batch_size`."""
    accumulation: PositiveInt = 1
    """Batches per optimiser step, in each process."""
    processes: PositiveInt = 1
    """On each machine, with a GPU each if there are GPUs. Like `accumulation`, it widens a step."""
    machines: PositiveInt = 1
    gradient_checkpointing: bool = False
    """Computes each layer again in the backward pass: a third more work, for far less memory."""
    learning_rate: PositiveFloat = 1e-4
    """AdamW's peak rate, between a linear warm-up and a linear decay."""
    warmup_share: Share = 0.06
    """Of all steps."""
    weight_decay: NonNegativeFloat = 0.01
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Replaces the encoder's own. On a CPU it is a large part of a step's time."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 where the processor has instructions for it. Weights stay fp32."""
    seed: NonNegativeInt = 42

    @property
    def batches_per_step(self) -> int:
        return self.accumulation * self.processes * self.machines


class MaskingSettings(Settings):
    rate: OpenShare = 0.4
    """The share of tokens to predict. Words are masked whole."""
    mean_span_words: Annotated[float, Field(ge=1)] = 1
    """Above 1, runs of words with a geometric length are masked together."""


class PretrainSettings(LoopSettings):
    objective: Literal["none", "mlm", "rtd", "clm_mlm"] = "none"
    """Masked words; ELECTRA's replaced-token detection; or next-token prediction, then masked words."""
    epochs: PositiveInt = 1
    learning_rate: PositiveFloat = 5e-4
    """AdamW's peak rate, between a linear warm-up and a linear decay."""
    masking: MaskingSettings = MaskingSettings()
    causal_share: OpenShare = 0.25
    """For `clm_mlm`: the share of the steps that predict the next token."""


class FinetuneSettings(LoopSettings):
    head_learning_rate: PositiveFloat = 1e-3
    """For the layers on top of the encoder."""
    freeze_embeddings: bool = False
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Of the type, or of a tagger's whole path."""
    word_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of words that are replaced by the mask token, so that the model learns from context."""
    mlm_weight: NonNegativeFloat = 0.0
    """The weight of an auxiliary masked-language loss on the same batches. It doubles the work."""
    mlm_masking: MaskingSettings = MaskingSettings(rate=0.15)
