"""CoNLL, as a table with one row per sentence: its tokens joined by spaces, and its spans.

The first lines settle the layout for the whole file: which field is the token, and which the tag.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from statistics import mode
from typing import BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.files import read_lines, take, undecoded
from sortgate.inputs.records import Columns, InputError, Problem, check_limit
from sortgate.inputs.table import Table, TableRow

Line = tuple[int, str]
_HEAD_LINES = 5000
_MOST_FIELDS = 64
_MOSTLY = 0.9
_BLANKS = re.compile(r"[ \t]+")  # `str.split` would also cut a token at a no-break space.
_TAG = re.compile(r"O|(?P<prefix>[BIESLUM])([-_](?P<label>.+))?|(?P<first>.+)-(?P<suffix>[BI])")
_CHUNK = re.compile(r"O|[BI]-(NP|VP|PP|ADJP|ADVP|SBAR|PRT|CONJP|INTJ|LST|UCP|NC|VC|PC)")
_IN_MISC = re.compile(r"(?:^|\|)(?:NER?|ner?|name|Entity)=(O|[BIESLU]-[^|]+)")
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")
_HEADER = re.compile(r"(?i)(tokens?|words?)([ \t]+\w+)*[ \t]+(ner_?)?(tags?|labels?|ner|[bio]{3})")
_PIPED = re.compile(r"(?P<token>[^ \t]+?)(\|[^| \t]+)??\|(?P<tag>O|[BIESLU]-[^| \t]+)")
_UNNAMED = "entity"


@dataclass(frozen=True)
class _Layout:
    token: int = 0
    tag: int | None = None
    width: int = 2
    style: str = "columns"
    """Or "plain", for tags with no prefix; "misc", for CoNLL-U; "pipes", for spaCy's token|tag."""
    numbered: bool = False

    def describe(self) -> str:
        if self.style == "pipes":
            return "CoNLL, with a sentence of token|tag on each line"
        tags = "no tags" if self.tag is None else f"tags in column {self.tag + 1}"
        return f"CoNLL, with tokens in column {self.token + 1} and {tags}"

    def fields(self, line: str) -> list[str]:
        """Split a line. A token may hold a space if tabs separate the fields, and so may the last label."""
        fields = line.split("\t", _MOST_FIELDS)
        if len(fields) == self.width:
            return [field.strip(" ") for field in fields]
        return _BLANKS.split(line, self.width - 1) if self.width > 1 else [line]

    def read(self, line: str) -> tuple[str, str | None]:
        """Return the token and its tag, which is None if the line has no tag where one should be."""
        fields = self.fields(line)
        token = fields[min(self.token, len(fields) - 1)]
        if self.style == "misc":
            found = _IN_MISC.search(fields[-1])
            return token, found[1] if found else "O"
        if self.tag is None or len(fields) < 2:
            return token, None
        tag = fields[min(self.tag, len(fields) - 1)]
        if self.style == "plain":
            return token, tag if tag == "O" else f"I-{tag}"
        if not _TAG.fullmatch(tag) and self.tag == self.width - 1:  # This line has more fields than most.
            *words, tag = _BLANKS.split(line, _MOST_FIELDS)
            token = " ".join(words) if self.width == 2 else token
        return token, tag if _TAG.fullmatch(tag) else None


def open_conll(stream: BinaryIO, name: str, columns: Columns) -> Table:
    lines = read_lines(stream, name, columns.encoding)
    head = list(take(lines, _HEAD_LINES, len))
    layout = _layout([line[: limits.HEAD_CHARS] for line in head])
    if columns.spans and layout.tag is None and any(re.search(r"\s\(\w+\*", line) for line in head):
        raise InputError(f"{name} is CoNLL-2012, whose bracketed names are not read. Convert it to BIO tags.")
    sentences = _sentences(chain(head, lines), name, one_per_line=layout.style == "pipes")
    rows = (_row(sentence, layout, columns) for sentence in sentences)
    return Table(name, ["text", "spans"], rows, layout.describe())


def is_conll(head: list[str]) -> bool:
    """Say whether these first lines of a file are tagged tokens, and not prose or a table of classes."""
    layout = _layout(head)
    if layout.style in ("pipes", "misc") or layout.tag is None:
        return layout.style in ("pipes", "misc")
    pairs = [layout.read(line) for sentence in _sentences(head) for _, line in sentence]
    tags = [tag for token, tag in pairs if tag and " " not in token]
    if len(tags) < max(_MOSTLY * len(pairs), 2):
        return False
    if layout.style == "plain":
        return tags.count("O") > max(len(tags) / 4, 2) and _mostly(" " not in tag for tag in tags)
    if len(tags) < 4 and all(len(tag) == 1 for tag in tags):  # As in "Plan B".
        return False
    return any(tag[:2] == "B-" for tag in tags) or ("O" in tags and tags[0] == pairs[0][1])


def _layout(head: list[str]) -> _Layout:
    sentences = [[line for _, line in sentence] for sentence in _sentences(head)]
    if not (lines := list(chain(*sentences))):
        return _Layout()
    if _mostly(
        all(map(_PIPED.fullmatch, _BLANKS.split(line, _MOST_FIELDS)[:_MOST_FIELDS])) for line in lines
    ):
        return _Layout(style="pipes")
    # A line tagged O has no label with a space in it, so its fields can be counted.
    split = [_BLANKS.split(line, _MOST_FIELDS) for line in lines]
    tabbed = [line.split("\t", _MOST_FIELDS) for line in lines]
    if _mostly(len(f) > 1 and (" " not in f[-1] or bool(_TAG.fullmatch(f[-1]))) for f in tabbed):
        split = tabbed
    width = mode([len(f) for f in split if "O" in f] or [min(map(len, split))])
    width = 4 if all(fields[1:3] == ["-X-", "_"] for fields in split) else width  # Label Studio's.
    table = [_padded(fields, width) for fields in map(_Layout(width=width).fields, lines)]
    numbered = width > 1 and all(_is_numbered(sentence) for sentence in sentences)

    if numbered and any(_IN_MISC.search(fields[-1]) for fields in table):
        return _Layout(1, width - 1, width, "misc", numbered)
    columns = list(zip(*table, strict=True))
    tags = [i for i in range(width) if width > 1 and _holds_tags(columns[i])]
    tags = [i for i in tags if i] or tags
    # CoNLL-2003 has chunks before the names, and GermEval has the few nested names after them.
    chunks = [i for i in tags if set(columns[i]) != {"O"} and all(map(_CHUNK.fullmatch, columns[i]))]
    tags = [i for i in tags if i not in chunks] or tags
    tag = max(tags, default=None)
    if numbered:
        tag = min(reversed(tags), key=lambda i: columns[i].count("O"), default=None)
    style = "columns"
    prefixed = any(cell.startswith(("B-", "I-")) for cell in columns[-1])
    if tag is None and width > 1 and "O" in columns[-1] and not prefixed:
        tag, style = width - 1, "plain"
    elif tag is None and not numbered and any(_TAG.fullmatch(cell) for cell in columns[-1]):
        tag, width = max(width, 2) - 1, max(width, 2)
    numbered = numbered and tag != 1
    first = 1 if numbered or tag == 0 else 0
    words = (
        i for i, column in enumerate(columns) if first <= i != tag and not _holds_positions(column, sentences)
    )
    return _Layout(next(words, first), tag, width, style, numbered)


def _holds_positions(column: tuple[str, ...], sentences: list[list[str]]) -> bool:
    """Say whether a column holds numbers, offsets, or the id of each sentence, and so no tokens."""
    cells = iter(column)
    constant = all(len(set(islice(cells, len(sentence)))) == 1 for sentence in sentences)
    return len(column) > len(sentences) and (constant or all(map(_WORD_NUMBER.fullmatch, column)))


def _padded(fields: list[str], width: int) -> list[str]:
    """Pad a short line so that its last field stays last."""
    gap = max(len(fields) - 1, 1)
    return [*fields[:gap], *[""] * (width - len(fields)), *fields[gap:]]


def _holds_tags(column: tuple[str, ...]) -> bool:
    """Say whether a column holds tags. A bare B or I could be a word, so it counts only beside an O."""
    tagged = [cell for cell in column if _TAG.fullmatch(cell)]
    return len(tagged) >= _MOSTLY * len(column) and any(cell == "O" or len(cell) > 1 for cell in tagged)


def _mostly(truths: Iterable[bool]) -> bool:
    listed = list(truths)
    return sum(listed) >= _MOSTLY * len(listed)


def _is_numbered(sentence: list[str]) -> bool:
    firsts = [_BLANKS.split(line, 1)[0] for line in sentence]
    numbers = [int(first) for first in firsts if first.isdecimal() and len(first) < 10]
    counts = numbers[:1] in ([0], [1]) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return counts and all(map(_WORD_NUMBER.fullmatch, firsts))


def _sentences(lines: Iterable[str], name: str = "", one_per_line: bool = False) -> Iterator[list[Line]]:
    numbered = ((number, line.strip(" \t\r\n\ufeff")) for number, line in enumerate(lines, start=1))
    sentence: list[Line] = []
    chars = 0
    for number, line in dropwhile(lambda each: each[0] == 1 and _HEADER.fullmatch(each[1][:200]), numbered):
        ends = not line or line.startswith("-DOCSTART-")
        if not ends and not _is_comment(line, inside=bool(sentence)):
            sentence.append((number, line))
            chars += len(line)
            if len(sentence) > limits.MAX_SENTENCE_TOKENS or chars > limits.MAX_LINE_CHARS:
                subject = f"{name} line {sentence[0][0]} starts a sentence that"
                check_limit(len(sentence), limits.MAX_SENTENCE_TOKENS, "tokens", subject)
                check_limit(chars, limits.MAX_LINE_CHARS, "characters", subject)
        if sentence and (ends or one_per_line):
            yield sentence
            sentence, chars = [], 0
    if sentence:
        yield sentence


def _is_comment(line: str, inside: bool) -> bool:
    """Tell a comment such as "# sent_id = 4" from a "#" or a hashtag with a tag, which is a token."""
    if not line.startswith("#") or _PIPED.match(line[:200]):
        return False
    if re.match(r"#(begin|end) document|# [\w.]+ ?=", line):
        return True
    first, *others = _BLANKS.split(line, _MOST_FIELDS)
    return first == "#" and not inside and bool(others) and not any(map(_TAG.fullmatch, others))


def _tokens(sentence: list[Line], layout: _Layout) -> Iterator[tuple[int, str, str | None]]:
    for number, line in sentence:
        if layout.style == "pipes":
            check_limit(line.count(" "), limits.MAX_SENTENCE_TOKENS, "tokens", f"Line {number}")
            for word in _BLANKS.split(line):
                found = _PIPED.fullmatch(word)
                yield (number, found["token"], found["tag"]) if found else (number, word, None)
        elif not (layout.numbered and re.match(r"\d+[-.]\d", line)):  # CoNLL-U's contractions and gaps.
            yield number, *layout.read(line)


def _row(sentence: list[Line], layout: _Layout, columns: Columns) -> TableRow:
    tokens = list(_tokens(sentence, layout))
    place, text = f"line {sentence[0][0]}", " ".join(token for _, token, _ in tokens)
    problem = next(
        filter(None, (undecoded(line, number, columns.encoding) for number, line in sentence)), None
    )
    if problem or columns.spans is None:
        return TableRow(place, {"text": text}, problem)
    spans: list[tuple[int, int, str]] = []
    start, open_label = 0, None
    for number, token, tag in tokens:
        if not (found := _TAG.fullmatch(tag or "")):
            detail = f"Line {number} has no tag such as O, B-street or I-street where the other lines do."
            return TableRow(place, {"text": text}, Problem("unreadable", detail))
        prefix = found["prefix"] or found["suffix"] or "O"
        label = "" if prefix == "O" else found["label"] or found["first"] or _UNNAMED
        end = start + len(token)
        if prefix in "IELM" and label == open_label:
            spans[-1] = (spans[-1][0], end, label)
        elif label:  # In IOB1, an I- tag opens a span too.
            spans.append((start, end, label))
        start, open_label = end + 1, label if prefix in "BIM" else None
    return TableRow(place, {"text": text, "spans": spans})
