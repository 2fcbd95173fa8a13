"""A study's file, which fixes its arms, seeds, measures and rule, and the verdict that the rule gives.

Overrides are given as in a task's section of params.yaml, nested or dotted. An arm's measure is an array
[seed, draw]: the figure itself, then its value on each resample of the rows. Every run has the same
resamples, so differences are paired by row. Each arm's seeds are resampled apart.
"""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, model_validator
from ruamel.yaml import YAML, YAMLError

from sortgate.certify.intervals import SEED, Estimate, estimate
from sortgate.certify.scorecard import lower_is_better
from sortgate.errors import SortgateError
from sortgate.params import Name
from sortgate.project.runs import flatten
from sortgate.settings import OpenShare, Settings
from sortgate.task import explained

Overrides = Annotated[dict[str, Any], AfterValidator(flatten)]

RATE, SEEDS = "finetune.learning_rate", ("pretrain.seed", "finetune.seed")
StudyVerdict = Literal["regression", "no gain", "inconclusive", "adopt"]
"""The worst comes first. Under all but the last, training from scratch stands."""


class Arm(Settings):
    params: Overrides = {}
    control: bool = False
    """Trained from scratch. A pre-trained arm must pass the rule against every control."""
    equal_compute: bool = False
    """For a control: fine-tunes until it has done the work of the stage's costliest pre-trained arm."""

    @model_validator(mode="after")
    def _keeps_arms_comparable(self) -> Self:
        for key in self.params:
            if key in (RATE, *SEEDS):
                raise ValueError(f"the study sets {key} itself, from learning_rates and seeds")
            if not key.startswith(("pretrain.", "finetune.")) or key.endswith("smoothing"):
                raise ValueError(f"{key} must be the same in every arm, so put it under the top-level params")
        if self.equal_compute and not self.control:
            raise ValueError("only a control can have equal_compute")
        return self


class Stage(Settings):
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
    arms: Annotated[dict[Name, Arm], Field(min_length=1)]

    @model_validator(mode="after")
    def _seeds_differ(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is given twice")
        return self


class Gain(Settings):
    worth: OpenShare
    """The smallest gain that matters. An interval that rules it out means no gain, not inconclusive."""
    needs: Literal["interval", "size"]
    """To count, the gain's interval must be clear of zero, or the gain itself must reach `worth`."""


class Rule(Settings):
    any_gain: Annotated[dict[str, Gain], Field(min_length=1)]
    no_regression: tuple[str, ...] = ()


class Study(Settings):
    task: Name
    params: Overrides = {}
    """Overrides that every arm has."""
    learning_rates: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
    """Each arm fine-tunes at each with its first seed, and keeps the best on validation."""
    stage_a: Stage
    stage_b: Stage | None = None
    """An exploratory stage, which the rule does not judge."""
    measures: Annotated[tuple[str, ...], Field(min_length=1)]
    rule: Rule

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        arms, later = self.stage_a.arms, self.stage_b.arms if self.stage_b else {}
        if all(arm.control for arm in arms.values()) or not self.plain_controls:
            raise ValueError("stage_a needs a pre-trained arm, and a control without equal_compute")
        if arms.keys() & later.keys() or any(arm.control for arm in later.values()):
            raise ValueError("stage_b's arms need names of their own, and none is a control")
        if unknown := {*self.rule.any_gain, *self.rule.no_regression} - set(self.measures):
            raise ValueError(f"the rule names {', '.join(sorted(unknown))}, which measures lacks")
        return self

    @property
    def plain_controls(self) -> list[str]:
        return [name for name, arm in self.stage_a.arms.items() if arm.control and not arm.equal_compute]


def parse_study(text: str, path: Path) -> Study:
    try:
        content = YAML(typ="safe").load(text)
    except YAMLError as error:
        raise SortgateError(f"{path} cannot be read: {error}") from error
    with explained(Study, file=path):
        return Study.model_validate(content)


def pooled(arm: NDArray, rows: int) -> Estimate | None:
    """Return the mean over seeds, with its interval."""
    return estimate(_over_seeds(arm, np.random.default_rng(SEED)), rows)


def difference(arm: NDArray, control: NDArray, rows: int) -> Estimate | None:
    rng = np.random.default_rng(SEED)
    return estimate(_over_seeds(arm, rng) - _over_seeds(control, rng), rows)


def verdict(rule: Rule, differences: Mapping[str, Estimate | None]) -> StudyVerdict:
    """Judge an arm against one control. An undefined measure can neither show a gain nor rule one out."""
    gains = {name: _as_gain(name, gap) for name, gap in differences.items() if gap}
    if any(name in gains and gains[name].high < 0 for name in rule.no_regression):
        return "regression"
    if any(name in gains and _is_enough(gains[name], needed) for name, needed in rule.any_gain.items()):
        return "adopt"
    if all(name in gains and gains[name].high < needed.worth for name, needed in rule.any_gain.items()):
        return "no gain"
    return "inconclusive"


def worst(verdicts: list[StudyVerdict]) -> StudyVerdict:
    return min(verdicts, key=get_args(StudyVerdict).index)


def _as_gain(measure: str, gap: Estimate) -> Estimate:
    return Estimate(-gap.value, -gap.high, -gap.low, gap.rows) if lower_is_better(measure) else gap


def _is_enough(gain: Estimate, needed: Gain) -> bool:
    return gain.low > 0 if needed.needs == "interval" else gain.value >= needed.worth


def _over_seeds(arm: NDArray, rng: np.random.Generator) -> NDArray:
    seeds, draws = arm.shape
    picks = rng.integers(seeds, size=arm.shape)
    picks[:, 0] = range(seeds)
    with warnings.catch_warnings(action="ignore"):  # Of a draw in which no seed has a figure.
        return np.nanmean(arm[picks, np.arange(draws)], axis=0)
