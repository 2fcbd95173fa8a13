"""The `report` section of a task."""

from typing import Self

from pydantic import model_validator

from sortgate.settings import Settings


class Bound(Settings):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _bounds_something(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        return self

    def holds(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class ReportSettings(Settings):
    gates: dict[str, Bound] = {}
    """Quality checks: bounds on validation figures, such as `accuracy` or `ece`. A miss is no error."""
    quote_inputs: bool = True
    """Show the opening of each confident mistake in report.html, which is then as private as the data."""
    note: str = ""
    """Shown beside the certificate: why the budget is what it is, say."""
    credit: str = ""
    """Who made and labelled the data, and its licence, for the model card."""
