"""The sections of params.yaml that are a tagger's own."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sortgate.params import BaselineSettings, CalibrateSettings, InputSettings, TaskParams
from sortgate.settings import Share
from sortgate.train.settings import FinetuneSettings


class TaggerInputSettings(InputSettings):
    max_tokens: Annotated[int, Field(ge=8)] = 128
    """With the special tokens. A longer string escalates unread."""

    @property
    def sequence_tokens(self) -> int:
        return self.max_tokens


class TaggerBaselineSettings(BaselineSettings):
    """A CRF on features of each word and its neighbours, trained on the real rows alone."""

    l2_values: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (0.01, 0.1, 1)
    """Regularisation strengths. Validation picks one."""
    max_iterations: PositiveInt = 100


class TaggerFinetuneSettings(FinetuneSettings):
    real_repeats: PositiveInt = 1
    """How often an epoch shows each real row."""
    synthetic_per_epoch: NonNegativeInt | None = None
    """Each epoch takes the next so many synthetic rows, if the reader makes any. Null takes them all."""
    distil: bool = False
    """Then teach a feature CRF to imitate the tagger, on the training, synthetic and unlabelled text."""


class TaggerCalibrateSettings(CalibrateSettings):
    fuse: bool = True
    """Add the feature CRF's scores to the encoder's, with weights fitted on validation."""
    cascade_confidence: Share | None = 0.9
    """From here up, the distilled CRF answers alone. Validation may raise it. Null turns the cascade off."""
    ood_percentile: Annotated[float, Field(ge=0, lt=100)] = 1
    """A text that is less familiar than this percentile of validation escalates. 0 turns the guard off."""


class TaggerParams(TaskParams):
    inputs: TaggerInputSettings = TaggerInputSettings()
    baseline: TaggerBaselineSettings = TaggerBaselineSettings()
    finetune: TaggerFinetuneSettings = TaggerFinetuneSettings()
    calibrate: TaggerCalibrateSettings = TaggerCalibrateSettings()

    FIGURES = (*TaskParams.FIGURES, "span_f1", "accuracy_no_commas", "harness_pass_rate")

    @model_validator(mode="after")
    def _has_spans(self) -> Self:
        columns = self.dataset.columns
        if self.dataset.reader == "table" and (
            not columns.spans or columns.label or columns.sublabel or columns.title
        ):
            raise ValueError("a tag task needs dataset.columns.spans, and takes no label, sublabel or title")
        return self


Params = TaggerParams
