"""The sections of params.yaml that are a classifier's own."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from sortgate.params import BaselineSettings, CalibrateSettings, InputSettings, TaskParams
from sortgate.settings import Settings, Share
from sortgate.train.settings import FinetuneSettings


class ClassifierInputSettings(InputSettings):
    window_tokens: Annotated[int, Field(ge=16)] = 128
    """With the title and the special tokens."""
    overlap_tokens: NonNegativeInt = 16
    """The least that neighbouring windows share, unless `max_windows` leaves gaps."""
    max_windows: PositiveInt | None = 2
    """A longer document is sampled evenly from its first token to its last. Null reads all of it."""
    excerpts: bool = False
    """Fill those windows with the sentences that the lexical model finds most telling, instead."""
    max_characters: PositiveInt = 2_000_000
    """A longer text escalates unread."""
    read_characters: PositiveInt | None = None
    """Both models see only so many of a text's first characters. Null lets them see it all."""
    mask: tuple[str, ...] = ()
    """Regular expressions, ignoring case, for text that is removed in training and serving alike."""

    @field_validator("mask")
    @classmethod
    def _compiles(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                matches_nothing = re.fullmatch(pattern, "")
            except re.error as error:
                raise ValueError(f"{pattern} is not a regular expression: {error}") from error
            if matches_nothing:
                raise ValueError(f"{pattern} matches the empty string, so it would split every word")
        return patterns

    @property
    def sequence_tokens(self) -> int:
        return self.window_tokens

    @model_validator(mode="after")
    def _windows_advance(self) -> Self:
        if self.overlap_tokens > self.window_tokens // 2:
            raise ValueError("overlap_tokens may be at most half of window_tokens")
        return self


class ClassifierBaselineSettings(BaselineSettings):
    """A linear model for each head."""

    learner: Literal["svm", "ridge"] = "svm"
    """`ridge` is for short texts. It fits once, with the first of `opening_weights` and no `c_values`."""
    c_values: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (0.5, 1, 2, 4)
    """Inverse regularisation strengths. Validation picks one for each head."""
    opening_words: NonNegativeInt = 256
    """The first words get features of their own, which count the more the earlier they come."""
    opening_weights: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0.5, 0, 1, 2)
    """How much the opening counts beside the whole text. Validation picks one for each head."""
    max_features: PositiveInt = 2**18
    """The n-grams in most rows are kept."""
    min_rows: PositiveInt = 2
    """An n-gram in fewer training rows is left out."""
    characters: NonNegativeInt = 0
    """Runs of 2 to 5 characters are features too, within this many of the text's first."""
    class_names: bool = False
    """Each class's name is one more training row."""


class SelectionSettings(Settings):
    """Which epoch is kept."""

    metric: Literal["type_f1", "subclass_f1"] = "subclass_f1"
    """The validation macro-F1 that picks the epoch to keep."""
    type_f1_tolerance: Share = 0.005
    """Only epochs this close to the best type macro-F1 compete."""
    max_ece: Share = 0.05
    """Of those, epochs whose type ECE is under this come first."""


class ClassifierFinetuneSettings(FinetuneSettings):
    epochs: NonNegativeInt = 3
    """0 ships the probe as it is, which needs no PyTorch if the encoder is a pinned BERT."""
    probe: bool = False
    """Start from kernel ridge regression on the frozen encoder, and keep an epoch only if it helps."""
    rows_per_group: PositiveInt | None = None
    """Each epoch draws this many rows afresh from every group. Null takes them all."""
    groups_per_epoch: PositiveInt | None = None
    """Each epoch draws this many groups afresh, which bounds its time. Null takes them all."""
    windows_per_row: PositiveInt | None = None
    """Each epoch trains on the first window and draws the rest afresh. Null takes all that are read."""
    sublabel_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    sublabel_weight: NonNegativeFloat = 1.0
    """The subclass loss, relative to the type loss."""
    class_weights: Literal["none", "sqrt", "inverse"] = "none"
    """How strongly the loss favours rare classes."""
    logit_adjustment: NonNegativeFloat = 0.0
    """This times the log prior is added to the subclass logits in the loss, to favour rare classes."""
    selection: SelectionSettings = SelectionSettings()


class ClassifierCalibrateSettings(CalibrateSettings):
    fuse: bool = True
    """Weigh both models' logits on validation, head by head. False leaves the encoder to answer alone."""
    confidence: Literal["softmax", "margin"] = "softmax"
    """The best type's probability, or a curve on its lead over the second, which suits ridge regression."""
    cascade_confidence: Share | None = 0.8
    """From here up, the lexical model answers alone. Validation may raise it. Null turns the cascade off."""
    prior_shifts: Annotated[tuple[float, ...], Field(min_length=1)] = (-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5)
    """The decode sweep: multiples of the log prior to try on the subclass logits."""
    ood_percentile: Annotated[float, Field(ge=0, lt=100)] = 5
    """A text whose top lexical logit is below this percentile of validation escalates. 0 turns it off."""
    novelty_percentile: Annotated[float, Field(ge=0, lt=100)] = 2.5
    """The same for the share of a text's word pairs that training had."""
    wording_percentile: Annotated[float, Field(ge=0, lt=100)] = 1
    """The same for the share of its words and runs of characters, which stops other languages."""
    nearest_percentile: Annotated[float, Field(ge=0, lt=100)] = 0
    """The same for the similarity of the nearest training row. It needs `finetune.probe`."""
    passage_percentile: Annotated[float, Field(ge=0, lt=100)] = 0
    """A text escalates if a passage favours another type more than in all but this percent of validation."""
    escalate_short: bool = False
    """A text escalates if it has under half the characters, or the letters, of validation's shortest 1%."""
    min_agreement: Share = 0.6
    """The share of windows that must vote for the answer."""
    min_margin: Share = 0.1
    """The least gap in probability between the two likeliest types."""
    catch_all: tuple[str, ...] = ("other",)
    """A type with such a name escalates, and a subclass stays unknown."""
    min_sublabel_rows: NonNegativeInt = 5
    """A subclass with fewer training rows stays unknown."""


class ClassifierParams(TaskParams):
    inputs: ClassifierInputSettings = ClassifierInputSettings()
    baseline: ClassifierBaselineSettings = ClassifierBaselineSettings()
    finetune: ClassifierFinetuneSettings = ClassifierFinetuneSettings()
    calibrate: ClassifierCalibrateSettings = ClassifierCalibrateSettings()

    FIGURES = (
        *TaskParams.FIGURES,
        "macro_f1",
        "sublabel_macro_f1",
        "sublabel_macro_f1_*",
        "sublabel_coverage",
        "field_*",
    )

    @property
    def has_probe(self) -> bool:
        return self.finetune.probe

    @model_validator(mode="after")
    def _trains(self) -> Self:
        if not self.finetune.epochs and not self.finetune.probe:
            raise ValueError("finetune.epochs may be 0 only with finetune.probe")
        return self

    @model_validator(mode="after")
    def _can_read_passages(self) -> Self:
        is_closed_form = self.baseline.learner == "ridge" and not self.dataset.split.validation
        if self.calibrate.passage_percentile and is_closed_form:
            raise ValueError(
                "calibrate.passage_percentile needs baseline.learner: svm, or a validation split"
            )
        return self

    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        labelled = self.dataset.columns.label or self.dataset.fields
        if self.dataset.reader == "table" and (not labelled or self.dataset.columns.spans):
            raise ValueError(
                "a classify task needs dataset.columns.label or dataset.fields, and takes no spans column"
            )
        return self


Params = ClassifierParams
