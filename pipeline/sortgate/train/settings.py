"""The sections of params.yaml that every kind's training shares, and the keys that say where it runs."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sortgate.data.settings import Pin
from sortgate.settings import OpenShare, Settings, Share


class EncoderSettings(Settings):
    pin: Pin | None = None
    """A Hugging Face encoder, on the Hub or in a folder. Null builds a BERT from scratch."""
    layers: PositiveInt | None = None
    """The depth of a new encoder, or how many of a pinned one's first layers to keep."""
    width: Annotated[int, Field(gt=0, multiple_of=32)] | None = None
    """The hidden size of a new encoder. Its heads and feed-forward size follow from it."""

    @model_validator(mode="after")
    def _is_pinned_or_sized(self) -> Self:
        if self.pin and self.width:
            raise ValueError("a pinned encoder has its own width")
        if not self.pin and not (self.layers and self.width):
            raise ValueError("give a pin, or the layers and width of an encoder to train from scratch")
        return self


class TokenizerSettings(Settings):
    """For an encoder trained from scratch. A pinned encoder brings its own tokenizer."""

    vocabulary_size: Annotated[int, Field(ge=64)] = 8000
    """An upper bound: a small corpus yields fewer pieces."""
    fold_digits: bool = False
    """Read every digit as 0, so that numbers differ only in their length."""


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


PARITY_TOLERANCE = 1e-4
"""How far the ONNX graph may be from the checkpoint. It is a promise, and so no param."""


class GraphSettings(Settings):
    try_int8: bool = True
    """Ship 8-bit weights if validation shows that they agree with fp32, or if a probe was fitted on them."""
    min_agreement: Share = 0.99
    """The share of validation rows on which the two must give the same answer."""
    max_accuracy_drop: Share = 0.005


SMOKE_STEPS = 8


class Gpu(Settings):
    usd_per_hour: PositiveFloat | None = None
    fp32_tflops: PositiveFloat | None = None
    bf16_tflops: PositiveFloat | None = None
    """Dense. Leave it out for a GPU that has no bf16."""


class Prices(Settings):
    gpus: dict[str, Gpu] = {}
    core_usd_per_hour: NonNegativeFloat | None = None
    gib_usd_per_hour: NonNegativeFloat | None = None


class ModalSettings(Settings):
    gpu: str = "L4"
    """By Modal's name for it. A stage gets one for each of its `processes`."""
    budget_usd: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The most that one stage of one task may cost, over all its attempts. Nothing is launched without it."""
    cores: PositiveInt = 4
    memory_gib: PositiveInt = 32
    utilisation: Annotated[float, Field(gt=0, le=1)] = 0.25
    """For the estimate: the share of the GPU's peak that training reaches."""
    prices: Prices = Prices()
    """Overrides, and adds to, the prices that come with sortgate."""
    secrets: tuple[str, ...] = ()
    """The names of Modal secrets to put in the container's environment. Training itself needs none."""


class RunSettings(Settings):
    runner: Literal["local", "modal"] = "local"
    """Where `pretrain` and `finetune` run."""
    smoke: bool = False
    """Trains for 8 steps a stage, to try the machinery. Such a model can never be promoted."""
    checkpoint_seconds: NonNegativeFloat = 120
    """The most training that an interruption loses."""
    modal: ModalSettings = ModalSettings()
