"""Normalise documents and their two levels of label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sortgate.data.build import Cleaned
from sortgate.data.labels import merged_spellings, unify_spellings
from sortgate.data.readers import LeftOutRow
from sortgate.data.rows import Row
from sortgate.data.settings import DatasetSettings
from sortgate.errors import SortgateError
from sortgate.runtime.classify import TYPE_HEAD, Heads, subclass_head
from sortgate.text import normalise


def clean(rows: Sequence[Row], settings: DatasetSettings) -> Cleaned:
    types = unify_spellings(row.label for row in rows if row.label)
    subclasses = unify_spellings(row.sublabel for row in rows if row.sublabel)
    cleaned = Cleaned(merged_spellings=merged_spellings(subclasses) | merged_spellings(types))
    for row in rows:
        label = row.label and types[row.label] and settings.labels.apply(types[row.label])
        sublabel = row.sublabel and settings.sublabels.apply(subclasses[row.sublabel])
        if isinstance(row, LeftOutRow):
            cleaned.drop(row, row.reason)
        elif not (text := normalise(row.text)):
            cleaned.drop(row, "empty text")
        elif not row.label:
            cleaned.unlabelled.append(replace(row, text=text))
        elif not label or (row.sublabel and not sublabel):
            cleaned.drop(row, "dropped by a label rule")
        else:
            cleaned.rows.append(
                replace(row, text=text, title=normalise(row.title), label=label, sublabel=sublabel)
            )
    return cleaned


def label_set(train: Sequence[Row]) -> Heads:
    types = Counter(str(row.label) for row in train)
    if len(types) < 2:
        raise SortgateError(
            f'Every training row has the label "{train[0].label}". Add distinct rows of at least one more '
            'class; a class named "other" is always escalated.'
        )
    heads = {TYPE_HEAD: dict(sorted(types.items()))}
    for label in heads[TYPE_HEAD]:
        if subclasses := Counter(row.sublabel for row in train if row.label == label and row.sublabel):
            heads[subclass_head(label)] = dict(sorted(subclasses.items()))
    return heads
