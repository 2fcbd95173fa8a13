"""The top-level keys of params.yaml that say where, and how far, training runs."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from sortgate.settings import Settings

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
