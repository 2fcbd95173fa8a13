"""Normalise span labels. The text stays as it is, since the offsets index it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sortgate.data.audit import Finding
from sortgate.data.build import Cleaned
from sortgate.data.labels import merged_spellings, unify_spellings
from sortgate.data.readers import LeftOutRow
from sortgate.data.rows import Row
from sortgate.data.settings import DatasetSettings
from sortgate.errors import SortgateError
from sortgate.runtime.tag import Labels
from sortgate.text import Span, split_words


def clean(rows: Sequence[Row], settings: DatasetSettings) -> Cleaned:
    """Normalise the rows. A rule that drops a label removes its spans, and keeps their rows."""
    spellings = unify_spellings(span.label for row in rows for span in row.spans or ())
    labels = {spelling: settings.labels.apply(label) for spelling, label in spellings.items()}
    cleaned, cutting = Cleaned(merged_spellings=merged_spellings(spellings)), []
    for row in rows:
        if isinstance(row, LeftOutRow):
            cleaned.drop(row, row.reason)
        elif not (words := split_words(row.text)):
            cleaned.drop(row, "empty text")
        elif row.spans is None:
            cleaned.unlabelled.append(row)
        else:
            spans = tuple(
                _trimmed(span, label)
                for span in row.spans
                if (label := labels[span.label]) and span.text.strip()
            )
            starts, ends = {word.start for word in words}, {word.end for word in words}
            if any(span.start not in starts or span.end not in ends for span in spans):
                cutting.append(row.id)
            cleaned.rows.append(replace(row, spans=spans))
    meaning = "a span starts or ends inside a word, so no parse can match it exactly"
    cleaned.findings.append(Finding("spans_inside_words", meaning, False, cutting))
    return cleaned


def label_set(train: Sequence[Row]) -> Labels:
    labels = Counter(span.label for row in train for span in row.spans or ())
    if not labels:
        raise SortgateError("No training row has a span. Add rows in which something is labelled.")
    return dict(sorted(labels.items()))


def _trimmed(span: Span, label: str) -> Span:
    """Remove the white space that a careless selection takes in."""
    start, text = span.end - len(span.text.lstrip()), span.text.strip()
    return Span(label, start, start + len(text), text)
