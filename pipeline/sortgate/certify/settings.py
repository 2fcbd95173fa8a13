"""The `sweep` section of a task."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sortgate.settings import OpenShare, Settings


class SweepSettings(Settings):
    risk_budget: OpenShare | Literal["auto"] = 0.02
    """The bound to certify on the share of accepted answers that are wrong. `auto` chooses 2, 5 or 10%."""
    sublabel_risk_budget: OpenShare | Literal["auto"] = 0.05
    """The same for subclasses, where the type must be right too. `auto` is the type's, but at least 5%."""
    ceiling_ratio: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 1
    """A model that misses a budget ships with its true bound, if that is at most this times the budget."""
    trials: dict[str, dict[str, Any]] = {}
    """A certificate that version 0.2 won in a live trial, under the digest of the one model it is for."""
