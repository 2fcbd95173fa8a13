"""A task's section of params.yaml."""

from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from sortgate.certify.settings import SweepSettings
from sortgate.data.settings import DatasetSettings, Pin
from sortgate.report.settings import ReportSettings
from sortgate.settings import Settings
from sortgate.train.settings import (
    EncoderSettings,
    FinetuneSettings,
    GraphSettings,
    PretrainSettings,
    TokenizerSettings,
)

Name = Annotated[str, Field(pattern=r"^[A-Za-z]([A-Za-z0-9_-]*[A-Za-z0-9])?$")]
"""Safe in a path, a shell command, a dotted params key and a model registry's tag."""


class InputSettings(Settings):
    @property
    def sequence_tokens(self) -> int:
        """The most tokens that the encoder reads at once."""
        raise NotImplementedError


class BaselineSettings(Settings):
    pass


class CalibrateSettings(Settings):
    pass


class TaskParams(Settings):
    """A task's settings. A kind narrows `inputs`, `baseline`, `finetune` and `calibrate` to its own."""

    kind: str
    sources: Annotated[dict[Name, Pin], Field(min_length=1)]
    dataset: DatasetSettings = DatasetSettings()
    encoder: EncoderSettings
    tokenizer: TokenizerSettings = TokenizerSettings()
    inputs: InputSettings
    baseline: BaselineSettings
    pretrain: PretrainSettings = PretrainSettings()
    finetune: FinetuneSettings
    calibrate: CalibrateSettings
    graph: GraphSettings = GraphSettings()
    sweep: SweepSettings = SweepSettings()
    report: ReportSettings = ReportSettings()

    FIGURES: ClassVar[tuple[str, ...]] = ("accuracy", "ece", "coverage", "risk")
    """The validation figures that `report.gates` may name, as globs. A kind adds its own."""

    @property
    def has_probe(self) -> bool:
        """Whether training starts from a model of the frozen encoder, which needs no validation split."""
        return False

    @model_validator(mode="after")
    def _roles_name_sources(self) -> Self:
        named = [*self.dataset.unlabelled, *self.dataset.train_only]
        others = set(self.sources) - set(self.dataset.unlabelled)
        if self.dataset.split.certification:
            others -= set(self.dataset.train_only)
        if not set(named) <= set(self.sources) or not others or len(set(named)) < len(named):
            raise ValueError(
                "dataset.unlabelled and dataset.train_only may name some, but not all, of these, "
                f"once each: {', '.join(self.sources)}"
            )
        return self

    @model_validator(mode="after")
    def _can_validate(self) -> Self:
        if not self.dataset.split.validation and not self.has_probe:
            raise ValueError("dataset.split.validation may be 0 only for a classifier with finetune.probe")
        return self

    @model_validator(mode="after")
    def _checks_name_figures(self) -> Self:
        for name in self.report.gates:
            if not any(fnmatchcase(name, pattern) for pattern in self.FIGURES):
                raise ValueError(f'report.gates has "{name}", which is none of: {", ".join(self.FIGURES)}')
        return self
