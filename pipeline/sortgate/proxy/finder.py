"""Hold the calls that belong to no task, in memory only, until enough of them have one template.

A new template is a new task. The one exception is an edit: an older task's calls have stopped, its words are
much the same, and its model predicts the new calls' answers. Similar words alone prove nothing, since one
word can change the question.
"""

import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from sortgate.errors import SortgateError
from sortgate.proxy.folder import Pattern, key_of, kind_of
from sortgate.proxy.forms import TooEarlyError, find_form, gist
from sortgate.proxy.protocols import Call, LeftAloneError, Said
from sortgate.proxy.task import ProxiedTask
from sortgate.proxy.templates import LEAST_CALLS, Sample, Template, Texts, find_templates, input_of
from sortgate.schema import InvalidAnswerError, Schema, Values
from sortgate.schema.specs import from_specs, to_specs

_MOST_KINDS, _KIND_CALLS, _KIND_CHARACTERS, _ALL_CHARACTERS = 1000, 600, 8_000_000, 32_000_000
_LEAST_LIKENESS, _QUIET_CALLS, EDIT_CALLS = 0.5, 20, 200
_LEAST_KAPPA, _STANDARD_ERRORS, _LEAST_SURE_AGREEMENT = 0.4, 3, 0.8


class Held(NamedTuple):
    sample: Sample
    said: Said
    time: float

    @property
    def characters(self) -> int:
        return sum(map(len, self.sample.texts)) + len(self.said.text or "")


@dataclass(frozen=True)
class Found:
    """Calls that have one template, with either the task that they make or the reason that they make none."""

    calls: list[Held]
    task: tuple[Pattern, Schema] | None = None
    reason: str = ""

    def has(self, template: Template) -> bool:
        return any(template.match(held.sample.texts) is not None for held in self.calls)


@dataclass
class _Kind:
    kind: Call
    calls: dict[Texts, Held] = field(default_factory=dict)
    characters: int = 0
    next_search: int = LEAST_CALLS
    """After so many more calls."""


class Finder:
    """It is not safe to share between threads."""

    def __init__(self) -> None:
        self._kinds: OrderedDict[str, _Kind] = OrderedDict()
        self._characters = 0

    def add(self, call: Call, said: Said, time: float) -> Iterator[Found]:
        """Hold a call, and yield what a search finds if one is due. `release` the calls that you take."""
        key = key_of(kind_of(call))
        if key not in self._kinds:
            self._kinds[key] = _Kind(kind_of(call))
            self._characters += 2 * len(key)
        self._kinds.move_to_end(key)
        own = self._kinds[key]
        if call.texts in own.calls:
            return
        own.calls[call.texts] = held = Held(Sample(call.texts, gist(said.text or "")), said, time)
        own.characters += held.characters
        self._characters += held.characters
        self._forget_the_oldest(own)
        own.next_search -= 1
        if own.next_search <= 0:
            yield from self._search(own)

    def finish(self) -> Iterator[Found]:
        """Search once more, since no more calls will come."""
        for own in [*self._kinds.values()]:
            yield from self._search(own)

    def release(self, kind: Call, calls: Sequence[Held]) -> None:
        if own := self._kinds.get(key_of(kind)):
            for held in calls:
                self._drop(own, held.sample.texts)

    def _search(self, own: _Kind) -> Iterator[Found]:
        own.next_search, refused = max(LEAST_CALLS // 3, len(own.calls) // 5), []
        for template in find_templates([held.sample for held in own.calls.values()]):
            calls = [held for texts, held in own.calls.items() if template.match(texts) is not None]
            if len(calls) < LEAST_CALLS or not (template.words or own.kind.format.schema):
                continue  # With no constant and no schema, nothing is asked.
            try:
                form, schema = find_form(own.kind.format, [held.said.text or "" for held in calls])
            except TooEarlyError:
                continue
            except LeftAloneError as error:
                refused.append(Found(calls, reason=str(error)))
                continue
            yield Found(calls, (Pattern(own.kind, template, form), schema))
        for found in refused:
            calls = [held for held in found.calls if held.sample.texts in own.calls]
            if len(calls) > _KIND_CALLS / 2:  # Until then, a task may yet show among them.
                self.release(own.kind, calls)
                yield replace(found, calls=calls)

    def _forget_the_oldest(self, own: _Kind) -> None:
        while len(own.calls) > _KIND_CALLS or own.characters > _KIND_CHARACTERS:
            self._drop(own, next(iter(own.calls)))
        while len(self._kinds) > _MOST_KINDS or (self._characters > _ALL_CHARACTERS and len(self._kinds) > 1):
            key, oldest = self._kinds.popitem(last=False)
            self._characters -= oldest.characters + 2 * len(key)

    def _drop(self, own: _Kind, texts: Texts) -> None:
        if held := own.calls.pop(texts, None):
            own.characters -= held.characters
            self._characters -= held.characters


def input_in(template: Template, held: Held) -> str:
    return input_of(template.match(held.sample.texts) or ())


def as_edit(
    task: ProxiedTask, new: Pattern, schema: Schema, calls: list[Held]
) -> tuple[Pattern, Schema] | None:
    """Return what the task becomes if the calls are an edit of it. Raises `TooEarlyError` if they may be."""
    old = task.pattern
    is_alike = old.template.wording == new.template.wording
    if old.kind.model != new.kind.model or old.form.paths.keys() != new.form.paths.keys():
        return None
    if not is_alike and old.template.likeness(new.template) < _LEAST_LIKENESS:
        return None
    if old.kind.options.get("path") != new.kind.options.get("path"):
        return None
    is_quiet, calls = task.last_call < calls[-_QUIET_CALLS].time, calls[-EDIT_CALLS:]
    if not (assessed := task.assess([input_in(new.template, held) for held in calls] if is_quiet else [])):
        return None
    old_schema, assessments = assessed
    same_format = old.kind.format == new.kind.format
    edited = (
        (replace(new, form=old.form), old_schema)
        if same_format
        else (new, _with_settings(schema, old_schema))
    )
    if is_quiet and is_alike and same_format:
        return edited
    if not assessments:
        return None
    surest = sorted(zip(assessments, calls, strict=True), key=lambda pair: -(pair[0].whole_confidence or 0))
    answers = [_read(*edited, held) for _, held in surest]
    if _predicts(old_schema, [assessment.values for assessment, _ in surest], answers):
        return edited
    if len(calls) < EDIT_CALLS:
        raise TooEarlyError
    return None


def _read(pattern: Pattern, schema: Schema, held: Held) -> Values | None:
    with suppress(InvalidAnswerError):
        return pattern.form.read(schema, held.said.text or "")
    return None


def _predicts(schema: Schema, guesses: list[Values | None], answers: list[Values | None]) -> bool:
    """Say whether the guesses agree far more than by chance, and the surest, which come first, mostly do."""
    agreed = [*map(schema.agree, guesses, answers)]
    chance = fmean(schema.agree(guess, answer) for guess in guesses for answer in answers)
    noise = math.sqrt(chance * (1 - chance) / len(agreed))
    beats_chance = fmean(agreed) - chance > max(_LEAST_KAPPA * (1 - chance), _STANDARD_ERRORS * noise)
    return beats_chance and fmean(agreed[: len(agreed) // 2]) >= _LEAST_SURE_AGREEMENT


def _with_settings(schema: Schema, old: Schema) -> Schema:
    """Keep what the user has set for each field, where it still fits."""
    specs = to_specs(schema)
    for name, spec in to_specs(old).items():
        specs.get(name, {}).update({key: spec[key] for key in ("stand_in", "within") if key in spec})
    with suppress(SortgateError):
        return from_specs(specs)
    return schema
