"""Find the constant parts of calls that repeat, and take the input out of a call that has them.

Calls are aligned, and what they do not share becomes the slots. That alone would merge two questions, with
the words that tell them apart in a slot. So a slot whose values keep repeating a phrase is no input: the
calls are split by that phrase, and each part is aligned again.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from difflib import SequenceMatcher
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

LEAST_CALLS = 30
"""A template needs so many different calls."""
_ALIGNED_CALLS = 40
_COMMON_SHARE, _REPEATING_SHARE = 0.3, 0.8
"""A slot holds instructions if so many of its values have one phrase, or have any phrase that repeats."""
_FEW_VALUES, _PHRASE_WORDS, _EDGE_CHARACTERS = 5, 3, 300

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_TOKEN = re.compile(rf"{_WORD.pattern}|.", re.DOTALL)
_CLAUSE_END = re.compile(r"(?<=[.?!:])\s+|(?<=[。？！：>])\s*|\s*\n\s*|(?=<)")
_SENTENCE_END = ".?!。？！"
_MARKUP = re.compile(r"[\n:：<>|=#\[\]{}`\"]")
_LABEL, _LABEL_END = re.compile(r"""[:：=>]\s?["']?$"""), re.compile(r"""["']?\s*($|[\n,;|<}])""")

Texts = tuple[str, ...]
"""A call's messages."""


class Sample(NamedTuple):
    texts: Texts
    answer: Hashable


@dataclass(frozen=True)
class Template:
    messages: tuple[tuple[str, ...], ...]
    """Each message's constant pieces. A slot stands between each two."""

    @cached_property
    def size(self) -> int:
        return sum(len(piece) for pieces in self.messages for piece in pieces)

    @cached_property
    def wording(self) -> str:
        """Its constants, without the case, spacing and punctuation that change no meaning."""
        return re.sub(r"""[\s.,;:!?'"*`]""", "", "".join(self.shown())).casefold()

    @cached_property
    def words(self) -> list[str]:
        return _WORD.findall(" ".join(piece for pieces in self.messages for piece in pieces).casefold())

    def match(self, texts: Texts) -> list[str] | None:
        """Return the value of each slot, or None if the call has other constants."""
        if len(texts) != len(self.messages):
            return None
        values = []
        for pieces, text in zip(self.messages, texts, strict=True):
            if (found := _between(pieces, text)) is None:
                return None
            values += found
        return values

    def shown(self) -> list[str]:
        return ["{input}".join(pieces) for pieces in self.messages]

    def likeness(self, other: "Template") -> float:
        """Return the share of their words that the two have in common, in order."""
        return SequenceMatcher(None, self.words, other.words).ratio()


def input_of(values: Sequence[str]) -> str:
    """Join the slots into the text that a model reads."""
    return "\n".join(values)


def _between(pieces: tuple[str, ...], text: str) -> list[str] | None:
    if len(pieces) == 1:
        return [] if text == pieces[0] else None
    start, end, values = len(pieces[0]), len(text) - len(pieces[-1]), []
    if start > end or not text.startswith(pieces[0]) or not text.endswith(pieces[-1]):
        return None
    for piece in pieces[1:-1]:
        if (at := text.find(piece, start, end)) < 0:
            return None
        values.append(text[start:at])
        start = at + len(piece)
    return [*values, text[start:end]]


def find_templates(samples: Sequence[Sample]) -> Iterator[Template]:
    """Yield the templates of calls that are all different, have the same roles, and come oldest first."""
    if len(samples) < LEAST_CALLS:
        return
    template = _aligned([sample.texts for sample in samples[-_ALIGNED_CALLS:]])
    matched = [sample for sample in samples if template.match(sample.texts) is not None]
    parts = _split(template, matched)
    if not parts:
        yield _with_todays_date_as_a_slot(template)
        # If that one is no task, it may hide one whose calls are too few to stand out.
        openings = [_first_clause(input_of(template.match(sample.texts) or ())) for sample in matched]
        parts = [part for opening, part in _grouped(matched, openings).items() if opening]
    for part in (*parts, [sample for sample in samples if template.match(sample.texts) is None]):
        if len(part) < len(samples):
            yield from find_templates(part)


def narrower(template: Template, samples: Sequence[Sample]) -> Template | None:
    """Return the template of the calls that add an instruction at either end of a slot, if many do."""
    for slot in _slots(template, samples):
        for phrase in _EDGES:
            keys = [*map(phrase, slot.values)]
            if not _one_is_common(keys):
                continue
            part = _grouped(samples, keys)[Counter(filter(None, keys)).most_common(1)[0][0]]
            found = _aligned([sample.texts for sample in part])
            if found.size > template.size and len({sample.answer for sample in part}) > 1:
                return found
    return None


# Aligning.


def _aligned(calls: Sequence[Texts]) -> Template:
    return Template(tuple(_pieces(column) for column in zip(*calls, strict=True)))


def _pieces(texts: Sequence[str]) -> tuple[str, ...]:
    if len(set(texts)) == 1:
        return (texts[0],)
    head = _shared_start(texts)
    texts = [text[len(head) :] for text in texts]
    tail = _shared_start([text[::-1] for text in texts])[::-1].lstrip(_SENTENCE_END)
    return head, *_anchors([text[: len(text) - len(tail)] for text in texts]), tail


def _shared_start(texts: Sequence[str]) -> str:
    """Return their longest common start that ends between tokens."""
    shared = os.path.commonprefix([*texts])  # noqa: RUF071
    last = _TOKEN.findall(shared[-_EDGE_CHARACTERS:])[-1:]
    if last and any(
        _TOKEN.findall(last[0] + text[len(shared) : len(shared) + 1])[0] != last[0] for text in texts
    ):
        return shared.removesuffix(last[0])
    return shared


def _anchors(texts: Sequence[str]) -> list[str]:
    """Return the constants inside these texts, in order."""
    for run in sorted(_shared_runs(texts), key=len, reverse=True):
        words = len(_WORD.findall(run))
        is_deliberate = words >= _PHRASE_WORDS or (words and _MARKUP.search(run))
        if is_deliberate and sum(text.count(run) == 1 for text in texts) >= 0.9 * len(texts):
            before, _, after = zip(*(text.partition(run) for text in texts), strict=True)
            return [*_anchors(before), run, *_anchors(after)]
    return []


def _shared_runs(texts: Sequence[str]) -> list[str]:
    """Return the longest runs of the shortest text's tokens that all the texts have."""
    tokens, runs, start, end = _TOKEN.findall(min(texts, key=len)), [], 0, 0

    def is_shared(stop: int) -> bool:
        run = "".join(tokens[start:stop])
        return stop <= len(tokens) and all(run in text for text in texts)

    while end < len(tokens):
        end = max(start, end)
        if is_shared(end + 1):
            step = 1
            while step:  # It grows by doubling steps, since a constant may have thousands of tokens.
                end, step = (end + step, 2 * step) if is_shared(end + step) else (end, step // 2)
            runs.append("".join(tokens[start:end]).lstrip(_SENTENCE_END))
            start = max(start, end - _EDGE_CHARACTERS)
        start += 1
    return [*dict.fromkeys(runs)]


def _with_todays_date_as_a_slot(template: Template) -> Template:
    """Today's date is the same in all the calls so far, and will not be tomorrow."""
    days = [date.today() + timedelta(offset) for offset in (-1, 0, 1)]
    formats = (
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%m/%d/%Y",
        "%d/%m/%Y",
        "%d.%m.%Y",
        "%B %d, %Y",
        "%b %d, %Y",
        "%d %B %Y",
    )
    spelt = "|".join(re.escape(day.strftime(each)) for day in days for each in formats)
    unpadded = re.sub(r"(?<!\d)0", "0?", spelt)
    today = re.compile(rf"(?:\w+day,? )?(?<!\d)(?:{unpadded})")
    return Template(
        tuple(tuple(part for piece in pieces for part in today.split(piece)) for pieces in template.messages)
    )


# Telling instructions from input.


class _Slot(NamedTuple):
    before: str
    values: list[str]
    after: str
    is_in_last_message: bool


def _slots(template: Template, samples: Sequence[Sample]) -> list[_Slot]:
    columns = zip(*(template.match(sample.texts) or () for sample in samples), strict=True)
    return [
        _Slot(before, [*next(columns)], after, number == len(template.messages))
        for number, pieces in enumerate(template.messages, 1)
        for before, after in pairwise(pieces)
    ]


def _split(template: Template, samples: Sequence[Sample]) -> list[list[Sample]]:
    """Group the calls by the instruction that a slot holds, or return [] if all hold only input."""
    for slot in _slots(template, samples):
        for keys, are_instructions in _phrases(slot):
            recent = keys[-_ALIGNED_CALLS:]
            if len(set(recent)) == 1 or not are_instructions(recent):
                continue
            counts = Counter(keys)
            groups = _grouped(samples, [key if counts[key] > 1 else "" for key in keys])
            if len(groups) > 1 and not (slot.is_in_last_message and _decide_the_answers(groups)):
                return [*groups.values()]
    return []


def _phrases(slot: _Slot) -> Iterator[tuple[list[str], Callable[[list[str]], bool]]]:
    """Yield each way to take a phrase from every value, with the test of whether those are instructions."""
    whole = [f"={value}" for value in slot.values]  # An empty key is no phrase, but an empty value is one.
    is_short = all(len(_WORD.findall(value[:_EDGE_CHARACTERS])) <= _PHRASE_WORDS for value in slot.values)
    is_field = is_short and _LABEL.search(slot.before) and _LABEL_END.match(slot.after)
    if is_field:  # As in "Country: France". With many values, it is data.
        yield whole, _are_few
        return
    yield slot.values if _LABEL.search(slot.before) else whole, _repeat  # A field may well be empty.
    if _WORD.match(slot.after) and all(value[-1:].isspace() for value in slot.values):
        yield [value[-1] for value in slot.values], _are_few  # Some calls start that sentence earlier.
    yield from (([*map(phrase, slot.values)], _repeat) for phrase in _EDGES)
    if _WORD.match(slot.before.rstrip(" ")[-1:]):  # The constant stops within a sentence.
        yield ["".join(_WORD.findall(value[:_EDGE_CHARACTERS])[:1]) for value in slot.values], _are_few
    if _WORD.match(slot.after.lstrip(" ")):
        yield ["".join(_WORD.findall(value[-_EDGE_CHARACTERS:])[-1:]) for value in slot.values], _are_few
    clauses = [{*filter(_may_instruct, _CLAUSE_END.split(value))} for value in slot.values]
    counts = Counter(clause for own in clauses for clause in own)
    telling = {clause for clause, count in counts.items() if 1 < count < len(clauses)}
    yield ["\n".join(sorted(own & telling)) for own in clauses], lambda keys: all(keys) and _are_few(keys)


def _first_clause(value: str) -> str:
    clauses = [*filter(None, _CLAUSE_END.split(value[:_EDGE_CHARACTERS].strip()))]
    return clauses[0] if len(clauses) > 1 and _may_instruct(clauses[0]) else ""


def _last_clause(value: str) -> str:
    clauses = [*filter(None, _CLAUSE_END.split(value[-_EDGE_CHARACTERS:].strip()))]
    return clauses[-1] if len(clauses) > 1 and _may_instruct(clauses[-1]) else ""


def _first_words(value: str) -> str:
    words = value[:_EDGE_CHARACTERS].split()
    return " ".join(words[: _PHRASE_WORDS + 1]) if len(words) > _PHRASE_WORDS + 1 else ""


def _last_words(value: str) -> str:
    words = value[-_EDGE_CHARACTERS:].split()
    return " ".join(words[-_PHRASE_WORDS - 1 :]) if len(words) > _PHRASE_WORDS + 1 else ""


_EDGES = (_first_clause, _last_clause, _first_words, _last_words)


def _may_instruct(clause: str) -> bool:
    """A greeting or a word of thanks does not."""
    is_long = len(_WORD.findall(clause)) >= _PHRASE_WORDS and not clause.endswith(",")
    return is_long or clause.endswith(("?", ":", ">", "？", "："))


def _one_is_common(keys: list[str]) -> bool:
    return max(Counter(filter(None, keys)).values(), default=0) >= _COMMON_SHARE * len(keys)


def _repeat(keys: list[str]) -> bool:
    repeated = sum(count for count in Counter(filter(None, keys)).values() if count > 1)
    return _one_is_common(keys) or repeated >= _REPEATING_SHARE * len(keys)


def _are_few(keys: list[str]) -> bool:
    return len(set(keys)) <= _FEW_VALUES


def _decide_the_answers(groups: dict[str, list[Sample]]) -> bool:
    """Say whether each phrase has its own answer, as a stock sentence or a form's heading in the input does.

    Two questions may each have had one answer so far. So it takes more phrases, or many calls with none.
    """
    answers = {phrase: {sample.answer for sample in group} for phrase, group in groups.items()}
    decide = [len(own) == 1 for phrase, own in answers.items() if phrase]
    many_have_none = len(groups.get("", ())) >= _COMMON_SHARE * sum(map(len, groups.values()))
    return all(decide) and (len(decide) > 2 or many_have_none) and len(set().union(*answers.values())) > 1


def _grouped(samples: Sequence[Sample], keys: Sequence[str]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample, key in zip(samples, keys, strict=True):
        groups[key].append(sample)
    return groups
