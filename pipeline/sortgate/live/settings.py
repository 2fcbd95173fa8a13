"""A task's live.yaml. It is not in params.yaml: no stage reads it, and no rollback should undo it."""

from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sortgate.settings import OpenShare, Settings

NO_TEACHER = "none"
FUNCTION = "python:"


class PriceSettings(Settings):
    """In US dollars. With none of them, money is not counted."""

    per_million_input_tokens: NonNegativeFloat | None = None
    per_million_cached_input_tokens: NonNegativeFloat | None = None
    """For the input that the server reports as cached. Null is the price of other input."""
    per_million_output_tokens: NonNegativeFloat | None = None
    """Reasoning counts as output."""
    per_call: NonNegativeFloat | None = None
    """For a teacher that reports no tokens, such as a function."""

    @property
    def known(self) -> bool:
        return any(price is not None for price in vars(self).values())

    def of(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0, calls: int = 1) -> float:
        """Return the cost in dollars. The cached tokens are a part of the input."""
        if self.per_million_cached_input_tokens is None:
            cached_tokens = 0
        tokens = (input_tokens - cached_tokens) * (self.per_million_input_tokens or 0)
        tokens += cached_tokens * (self.per_million_cached_input_tokens or 0)
        tokens += output_tokens * (self.per_million_output_tokens or 0)
        return tokens / 1e6 + calls * (self.per_call or 0)


class TeacherSettings(Settings):
    model: Annotated[str, Field(min_length=1)]
    """A name that the server knows, `python:MODULE:FUNCTION`, or `none` if you call the LLM yourself."""
    revision: int | str = 1
    """Change it when what answers under that name changes."""
    options: dict[str, Any] = {"temperature": 0}
    """More fields for each request's body. Null removes a field, and so does the server's refusal of it."""
    max_characters: Annotated[int, Field(ge=100)] = 24_000
    """A longer text is cut: a classifier's to its start and its end, and a tagger's to its start."""
    max_answer_tokens: PositiveInt = 1000
    """Reasoning included. An answer that is cut off is asked for again with 4, and then 16, times as many."""
    concurrency: Annotated[int, Field(ge=1, le=1000)] = 8
    """Calls at once, in each process."""
    timeout_seconds: PositiveFloat = 60
    """For each attempt."""
    deadline_seconds: PositiveFloat | None = None
    """For a request, with its queueing, waits and retries. Null is twice `timeout_seconds`."""
    retries: NonNegativeInt = 4
    prices: PriceSettings = PriceSettings()
    daily_usd: NonNegativeFloat | None = None
    """The most that all processes together may spend in a day (UTC)."""
    daily_calls: NonNegativeInt | None = None

    @property
    def deadline(self) -> float:
        return self.deadline_seconds or 2 * self.timeout_seconds

    @model_validator(mode="after")
    def _cap_has_prices(self) -> Self:
        prices = self.prices
        by_token = None not in (prices.per_million_input_tokens, prices.per_million_output_tokens)
        if self.daily_usd is None or prices.per_call is not None:
            return self
        if self.model.startswith(FUNCTION):
            raise ValueError("daily_usd needs prices.per_call, since a function reports no tokens")
        if not by_token:
            raise ValueError("daily_usd needs both prices of tokens, or prices.per_call")
        return self

    @model_validator(mode="after")
    def _cap_has_calls(self) -> Self:
        if self.model == NO_TEACHER and (self.daily_usd, self.daily_calls) != (None, None):
            raise ValueError("a daily cap cannot hold when you call the LLM yourself")
        return self


class LearnSettings(Settings):
    first_rows: Annotated[int, Field(ge=50)] = 200
    """Train once the teacher has given this many answers, and as many after an alarm or an edit."""
    growth: PositiveFloat = 0.2
    """Train again when the answers have grown by this share."""
    max_rows: Annotated[int, Field(ge=500)] = 50_000
    """Of the latest answers."""
    preset: str | None = None
    """The recipe to train with until the task has a section in params.yaml. Null lets the text decide."""
    approve: bool = False
    """A new version waits for `sortgate approve`."""
    store: str | None = None
    """A shared folder or an fsspec URL, through which versions reach other machines."""


class LiveSettings(Settings):
    teacher: TeacherSettings
    risk_budget: OpenShare = 0.05
    """At most this share of all answers may differ from the teacher's. A new value opens a new account."""
    max_missed: dict[str, OpenShare] = {}
    """A class's share that may be answered as another: else three times the budget, or 15% if more."""
    audit_rate: Annotated[float, Field(ge=0.001, le=1)] = 0.03
    """The least chance that an input has of going to the teacher. It rises as the gate gets less sure."""
    shadow: bool = False
    """The teacher answers everything, and the gate is only recorded."""
    log: str | None = None
    """A PostgreSQL URL, in which `${NAME}` is read from the environment. Null is log.sqlite, beside this."""
    keep_days: PositiveFloat | None = None
    """Older rows are deleted. Their counts stay."""
    learn: LearnSettings = LearnSettings()
