"""What `init` tells the user: their data, the risk budget that it supports, and a rough run time."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from sortgate.certify.binomial import EXACT
from sortgate.certify.settings import SweepSettings
from sortgate.data.rows import HELD_OUT, SPLITS, UNLABELLED, Row
from sortgate.params import TaskParams
from sortgate.project.workspace.columns import Layout
from sortgate.project.workspace.survey import Survey

_MOST_LISTED = 30
_FEW_GROUPS = 10
DEFAULT = SweepSettings().risk_budget
_FALLBACKS = (0.05, 0.1)
"""Anything looser is for the user to choose."""
_COVERAGE = 0.7
_ERRORS = 1
"""A budget that only a flawless model can meet would nearly always escalate everything."""
_FLOPS = 6e10
"""Sustained on two CPU cores. Those with bf16 instructions do two or three times as much."""
_FIXED_SECONDS = 120
"""Starting the stages, and exporting the graph."""
_CHARACTERS_PER_TOKEN = 4
_HELD_OUT_PASSES = 3
_PINNED_WIDTHS = {"sentence-transformers/all-MiniLM-L6-v2": 384, "answerdotai/ModernBERT-base": 768}
_SECONDS_PER_CHARACTER = 3e-6
"""Normalising, grouping, hashing and tokenising read every text whole."""


@dataclass(frozen=True)
class Budget:
    rows: int
    """In the certification split, one per group."""
    tightest: float
    """With every row accepted and none wrong."""
    chosen: float
    reachable: bool

    @property
    def realistic(self) -> float:
        """The tightest whole percent that a good model certifies."""
        return math.ceil(100 * EXACT.upper_bound(math.floor(self.rows * _COVERAGE), _ERRORS)) / 100


def choose_budget(rows: int) -> Budget:
    supported = [budget for budget in (DEFAULT, *_FALLBACKS) if rows >= certification_rows_for(budget)]
    return Budget(rows, EXACT.upper_bound(rows), supported[0] if supported else DEFAULT, bool(supported))


def certification_rows_for(budget: float) -> int:
    """With which a good model certifies it."""
    accepted = next(rows for rows in count(1) if EXACT.passes(rows, _ERRORS, budget))
    return math.ceil(accepted / _COVERAGE)


def summarise(name: str, layout: Layout, survey: Survey, budget: Budget, seconds: float) -> str:
    groups = len({row.group for row in survey.rows})
    splits = ", ".join(f"{split} {survey.account['splits'][split]['groups']:,}" for split in SPLITS)
    sections = {
        "Task": [f"{name} ({layout.kind})"],
        "Columns": list(_columns(layout)),
        "Rows": [f"{len(survey.rows):,} in {groups:,} distinct groups: {splits}"],
        "Classes": list(_classes(survey.rows)),
        "Budget": list(_budget(budget, groups)),
        "Run time": [
            f"roughly {_duration(seconds)} on 2 CPU cores, going by the encoder's size and the text"
        ],
        "Notes": [*layout.notes, *notes(survey)],
    }
    return "\n".join(
        textwrap.fill(line, 100, initial_indent=f"{'' if i else title:10}", subsequent_indent=" " * 12)
        for title, lines in sections.items()
        for i, line in enumerate(lines)
    )


def _columns(layout: Layout) -> Iterator[str]:
    if layout.reader != "table":
        yield f"those of the {layout.reader} corpus"
        return
    if layout.header is None:
        yield f"none: documents laid out as type/{'subclass/' if layout.columns.sublabel else ''}file"
        return
    yield layout.describe()
    if unused := layout.unused():
        yield f"not read: {', '.join(unused)}"


def _classes(rows: list[Row]) -> Iterator[str]:
    sizes = Counter(sorted(label for row in rows for label in _labels(row)))
    listed = sizes.most_common(_MOST_LISTED)
    width, digits = max(len(label) for label, _ in listed), len(f"{listed[0][1]:,}")
    for label, size in listed:
        subclasses = Counter(sorted(row.sublabel for row in rows if row.label == label and row.sublabel))
        within = _some([f"{sublabel} {count:,}" for sublabel, count in subclasses.most_common()])
        yield f"{label:{width}}  {size:{digits},}" + (f"  ({within})" if within else "")
    if len(sizes) > len(listed):
        yield f"and {len(sizes) - len(listed):,} smaller ones"


def _budget(budget: Budget, groups: int) -> Iterator[str]:
    yield (
        f"{budget.rows:,} certification rows can certify {budget.tightest:.1%} at the tightest, "
        "with all accepted and none wrong."
    )
    if not budget.reachable:
        yield (
            f"sweep.risk_budget stays at {DEFAULT:.0%}, so the bundle will escalate everything. "
            f"A good model could certify {budget.realistic:.0%}; set that only if you can accept it."
        )
    elif budget.chosen > DEFAULT:
        yield f"sweep.risk_budget is set to {budget.chosen:.0%}, which leaves a real model room to err."
    else:
        yield f"sweep.risk_budget is set to {budget.chosen:.0%}."
    if not budget.reachable or budget.chosen > DEFAULT:
        needed = math.ceil(certification_rows_for(DEFAULT) * groups / budget.rows / 100) * 100
        yield f"A good model needs about {needed:,} distinct rows in all to certify {DEFAULT:.0%}."


def notes(survey: Survey) -> Iterator[str]:
    groups = Counter(label for label, _ in {(label, r.group) for r in survey.rows for label in _labels(r)})
    if few := sorted(label for label, count in groups.items() if count < _FEW_GROUPS):
        yield f"Under {_FEW_GROUPS} distinct rows, too few to learn or to measure: {_some(few)}. Add more."
    for label, spellings in survey.account["merged_spellings"].items():
        yield f'Read as "{label}": {_some(spellings)}.'
    if blank := survey.account["extra_rows"].get(UNLABELLED):
        yield f"Kept as unlabelled text: {_rows(blank)}."
    for reason, dropped in survey.account["dropped"].items():
        yield f"Left out: {_rows(dropped['rows'])} ({reason})."
    for finding in survey.account["audit"].values():
        if finding["rows"]:
            yield f"In {_rows(finding['rows'])}, {finding['meaning']}. Example: {finding['examples'][0]}."


def _labels(row: Row) -> list[str]:
    return [row.label] if row.label else [span.label for span in row.spans or ()]


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _some(items: list[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def _duration(seconds: float) -> str:
    minutes = max(round(seconds / 60), 2)
    return f"{minutes} minutes" if minutes < 120 else f"{round(minutes / 60)} hours"


def expected_seconds(params: TaskParams, survey: Survey) -> float:
    encoder, finetune, pretrain = params.encoder, params.finetune, params.pretrain
    width = encoder.width or _PINNED_WIDTHS[str(encoder.pin and encoder.pin.hub)]
    weights = 12 * (encoder.layers or 1) * width**2
    most = params.inputs.sequence_tokens if getattr(params.inputs, "max_windows", 1) else math.inf

    def tokens(rows: list[Row]) -> float:
        return sum(min(len(row.text) / _CHARACTERS_PER_TOKEN + 2, most) for row in rows)

    epochs = finetune.epochs * (2 if finetune.mlm_weight else 1)
    epochs += 0 if pretrain.objective == "none" else pretrain.epochs
    trained = epochs * tokens(survey.sampled("train"))
    scored = finetune.epochs * tokens(survey.sampled("validation"))
    scored += _HELD_OUT_PASSES * sum(tokens(survey.sampled(split)) for split in HELD_OUT)
    reading = _SECONDS_PER_CHARACTER * sum(len(row.text) for row in survey.rows)
    return _FIXED_SECONDS + reading + weights * (6 * trained + 2 * scored) / _FLOPS
