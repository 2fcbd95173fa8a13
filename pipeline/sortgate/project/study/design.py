"""The study file. Overrides are given as in a task's section of params.yaml, nested or dotted."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, model_validator
from ruamel.yaml import YAML, YAMLError

from sortgate.errors import SortgateError
from sortgate.params import Name
from sortgate.project.runs import flatten
from sortgate.settings import OpenShare, Settings
from sortgate.task import explained

Overrides = Annotated[dict[str, Any], AfterValidator(flatten)]

RATE, SEEDS = "finetune.learning_rate", ("pretrain.seed", "finetune.seed")


class Arm(Settings):
    params: Overrides = {}
    control: bool = False
    """Trained from scratch. A pre-trained arm must pass the rule against every control."""
    equal_compute: bool = False
    """For a control: fine-tunes until it has done the work of the stage's costliest pre-trained arm."""

    @model_validator(mode="after")
    def _fights_fair(self) -> Self:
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
    """For every arm."""
    learning_rates: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
    """Each arm fine-tunes at each with its first seed, and keeps the best on validation."""
    stage_a: Stage
    stage_b: Stage | None = None
    """Exploratory: the rule does not judge it."""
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
