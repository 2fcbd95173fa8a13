"""The `sweep` section of a task."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sortgate.settings import OpenShare, Settings


class SweepSettings(Settings):
    risk_budget: OpenShare | Literal["auto"] = 0.02
    """The most of the accepted answers that may be wrong, as a hard limit. `auto` chooses 2, 5 or 10%."""
    sublabel_risk_budget: OpenShare | Literal["auto"] = 0.05
    """The same for subclasses, where the type must be right too. `auto` is the type's, but at least 5%."""
    ceiling_ratio: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 1
    """A model that misses an `auto` budget ships with its true bound, if that is at most this times it."""
    max_missed: dict[str, OpenShare] = {}
    """The most of a class's rows that may be accepted as another. Unnamed: 3 times the budget, or 15%."""
    budget_was_auto: bool = False
    """Written by sortgate in a bundle's settings, whose `risk_budget` is the one that `auto` chose."""
    trials: dict[str, dict[str, Any]] = {}
    """A certificate that version 0.2 won in a live trial, under the digest of the one model it is for."""

    def ceiling(self, budget: float) -> float:
        """Return the loosest bound that may ship for a budget. One that the user named is a hard limit."""
        is_auto = self.risk_budget == "auto" or self.budget_was_auto
        return round(budget * self.ceiling_ratio, 9) if is_auto else budget
