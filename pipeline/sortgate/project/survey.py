"""Pin the user's data, build its data set in a scratch folder, and describe it.

The build is the stages' own, so it fails wherever they would. The description gives the classes, the risk
budget that the data supports, and a rough run time.
"""

import math
import os
import re
import shutil
import tempfile
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np

from sortgate.certify.intervals import EXACT
from sortgate.certify.settings import SweepSettings
from sortgate.certify.walk import BUDGETS
from sortgate.data.build import Cleaned, build_dataset
from sortgate.data.labels import lookalikes, refuse_joined
from sortgate.data.readers import read_rows
from sortgate.data.rows import HELD_OUT, SPLITS, UNLABELLED, Row, read_split
from sortgate.data.settings import Pin
from sortgate.errors import SortgateError, needs, plural, printable
from sortgate.inputs import Columns
from sortgate.inputs.files import PACKED_SUFFIXES
from sortgate.inputs.formats import is_table
from sortgate.inputs.reader import HIDDEN, is_mbox, skipped_files
from sortgate.inputs.records import Tell, some, tell_stderr
from sortgate.params import TaskParams
from sortgate.project.columns import Layout
from sortgate.project.presets import CHARACTERS_PER_TOKEN
from sortgate.runtime.certificate import percent
from sortgate.runtime.classify import field_classes
from sortgate.schema import Schema
from sortgate.schema.named import spelt
from sortgate.schema.specs import TYPES
from sortgate.train.kinds import Kind

_HUB = re.compile(r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)(@(?P<revision>[^/]+))?(/(?P<part>.*?))?/?")
_RECIPES = {
    "default": "default: a pretrained English encoder",
    "multilingual": "multilingual: a pretrained encoder of 50 languages",
    "scratch": "scratch: a small new encoder, for text that is unlike prose",
}
_MOST_LISTED = 30
_FEW_GROUPS = 10
_FEW_WITHOUT_SPANS = 0.05
_EXPECTED_COVERAGE = 0.7
_EXPECTED_ERRORS = 1
"""A budget that only a flawless model can meet would nearly always escalate everything."""
_FLOPS = 6e10
"""What two CPU cores sustain. Those with bf16 instructions do two or three times as much."""
_FIXED_SECONDS = 120
"""The time to start the stages and export the graph."""
_HELD_OUT_PASSES = 3
_PINNED_WIDTHS = {
    "sentence-transformers/all-MiniLM-L6-v2": 384,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": 384,
    "answerdotai/ModernBERT-base": 768,
}
_SECONDS_PER_CHARACTER = 3e-6
"""Normalising, grouping, hashing and tokenising read every text whole."""


@dataclass(frozen=True)
class Survey:
    rows: list[Row]
    """The rows once they are cleaned, grouped and split."""
    account: dict[str, Any]
    """What the manifest would say."""

    def sampled(self, split: str) -> list[Row]:
        """Return the rows of a split that are trained on, or scored."""
        return [row for row in self.rows if row.split == split and row.sampled]


def pin_source(data: str, workspace: Path, encoding: str | None = None) -> Pin:
    columns = Columns(encoding=encoding)
    pin = _hub_pin(data) if "://" in data else _local_pin(Path(data).expanduser(), workspace, columns)
    # `dvc exp run -S` expands it in every value of params.yaml, and drops an escape as it writes them back.
    if any("${" in text for text in (pin.path or "", *pin.files)):
        raise SortgateError(f'The path of {data} holds "${{", which DVC takes for a variable. Rename it.')
    return pin


def _local_pin(path: Path, workspace: Path, columns: Columns) -> Pin:
    """Pin a path, relative to the workspace if they share a folder, so that they can move together."""
    from sortgate.data.fetch import digest

    try:
        if not path.exists():
            raise SortgateError(f"{path} does not exist. Check the path.")
        has_rows = path.is_file() and (is_table(path, columns, any_header=True) or is_mbox(path))
        if not path.is_dir() and not has_rows:
            raise SortgateError(
                f"{path} is not a table (CSV, TSV, JSON, JSON Lines, Excel, Parquet or CoNLL). "
                "Save it as one, or give a folder of documents laid out as type/subclass/file."
            )
        sha256 = digest(path)
    except OSError as error:
        raise SortgateError(f"{error.filename} cannot be read ({error.strerror}).") from error
    # A linked file keeps its own name, since the suffix picks the format.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    workspace = workspace.resolve()
    relative = Path(os.path.relpath(path, workspace)) if path.parts[:2] == workspace.parts[:2] else path
    return Pin(path=(path if str(relative).startswith("~") else relative).as_posix(), sha256=sha256)


def _hub_pin(data: str) -> Pin:
    match = _HUB.fullmatch(data)
    if not match:
        raise SortgateError(
            f"{data} is neither a local path nor of the form hf://datasets/OWNER/NAME@COMMIT. "
            "Download it, and give its path."
        )
    repo, revision, part = match["repo"], match["revision"], match["part"]
    if not re.fullmatch(r"[0-9a-f]{40}", revision or ""):
        try:
            commit = huggingface_hub.repo_info(repo, repo_type="dataset", revision=revision, timeout=20).sha
            advice = ""
        except Exception as error:  # It is refused either way; this only words the advice.
            commit, advice = "COMMIT", f" with a full commit hash (the Hub did not say which: {error})"
        pinned = f"hf://datasets/{repo}@{commit}" + (f"/{part}" if part else "")
        raise SortgateError(
            f'{data} follows the floating revision "{revision or "main"}". Use {pinned}{advice}'
        )
    return Pin(hub=repo, revision=revision, files=(part, f"{part}/*") if part else ())


def default_name(pin: Pin) -> str:
    """Return the data's own name, cut down to what a task's name may hold."""
    path = Path(pin.path or "")
    if path.suffix.lower() in PACKED_SUFFIXES:
        path = Path(path.stem)
    stem = pin.hub.partition("/")[2] if pin.hub else path.stem
    return re.sub(r"[^a-z0-9_]+", "-", stem.lower()).lstrip("0123456789_-").rstrip("_-") or "task"


@contextmanager
def fetched(pin: Pin, workspace: Path, shown_as: str, key: str = "--from") -> Iterator[Path]:
    """Yield a scratch copy of the data, in a folder of its own. Errors name the original."""
    with needs("live", "Reading a task's sources"):
        from sortgate.data.fetch import fetch

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if pin.path:  # The workspace may not exist yet, so a path cannot lead through it.
            pin = pin.model_copy(update={"path": str(locate(pin.path, workspace))})
        try:
            fetch(pin, folder, key=key, root=workspace)
            if not any(folder.iterdir()):
                raise SortgateError(f"{shown_as} holds no files. Check the path.")
            yield folder
        except OSError as error:
            raise SortgateError(f"{shown_as} cannot be copied to a temporary folder: {error}") from error
        except SortgateError as error:
            copy = folder / Path(pin.path).name if pin.path and Path(pin.path).is_file() else folder
            raise SortgateError(str(error).replace(str(copy), shown_as.rstrip("/"))) from error


def locate(path: str, workspace: Path) -> Path:
    return Path(os.path.normpath(workspace.resolve() / path))


def hidden_files(pin: Pin, workspace: Path) -> list[str]:
    """Return a remark on the hidden files, which the scratch copy lacks and so its reader cannot name."""
    folder = locate(pin.path, workspace) if pin.path else None
    return [each for each in skipped_files(folder) if HIDDEN in each] if folder and folder.is_dir() else []


def read_cleaned(sources: dict[str, Path], params: TaskParams, tell: Tell = tell_stderr) -> Cleaned:
    return Kind(params.kind).dataset.clean(read_rows(sources, params.dataset, tell), params.dataset)


def check_labels(rows: list[Row], prefix: str = "") -> None:
    """Refuse cells with several labels, in the rows whose id has the prefix.

    The dataset stage does not check this, so that data that was once accepted still builds.
    """
    for field in ("label", "sublabel"):
        labels = [(row.id, label) for row in rows if (label := getattr(row, field))]
        refuse_joined((each for each in labels if each[0].startswith(prefix)), {label for _, label in labels})


def survey(
    cleaned: Cleaned, sources: dict[str, Path], params: TaskParams, ledger: Path | None = None
) -> Survey:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copy(ledger, scratch)) if ledger and ledger.exists() else None
        account = build_dataset(cleaned, params.dataset, Path(scratch), sources, copy)
        rows = [row for split in SPLITS for row in read_split(Path(scratch), split, all_rows=True)]
    found = Survey(rows, account)
    Kind(params.kind).dataset.label_set(found.sampled("train"))
    return found


def summarise(name: str, preset: str, layout: Layout, survey: Survey, params: TaskParams) -> str:
    groups = len({row.group for row in survey.rows})
    splits = ", ".join(f"{split} {survey.account['splits'][split]['groups']:,}" for split in SPLITS)
    splits = splits.replace("validation 0,", "validation within train,")
    sections = {
        "Task": [f"{name} ({layout.kind})"],
        "Format": [layout.format] if layout.format else [],
        "Columns": list(_columns(layout)),
        "Rows": [f"{len(survey.rows):,} in {groups:,} distinct groups: {splits}"],
        "Recipe": [_RECIPES.get(preset, preset)],
        "Classes": [] if layout.schema else list(_classes(survey.rows)),
        "Fields": list(_fields(layout.schema, survey.rows)) if layout.schema else [],
        "Budget": list(_budget(params.sweep, len(survey.sampled("certification")), groups)),
        "Run time": [f"roughly {_duration(_expected_seconds(params, survey))} on 2 CPU cores"],
        "Notes": [*layout.notes, *notes(survey)],
    }
    return "\n".join(
        textwrap.fill(
            printable(line), 100, initial_indent=f"{'' if i else title:10}", subsequent_indent=" " * 12
        )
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
        within = some([f"{sublabel} {count:,}" for sublabel, count in subclasses.most_common()])
        yield f"{label:{width}}  {size:{digits},}" + (f"  ({within})" if within else "")
    if len(sizes) > len(listed):
        yield f"and {plural(len(sizes) - len(listed), 'smaller one')}"


def _fields(schema: Schema, rows: list[Row]) -> Iterator[str]:
    for field in schema.named:
        values = [row.fields[field.name] for row in rows if row.fields and field.compared]
        sizes = Counter(
            spelt(each)
            for value in values
            for each in (value or ["(none)"] if isinstance(value, list) else [value])
        )
        listed = some([f"{name} {size:,}" for name, size in sizes.most_common()], most=6)
        yield f"{field.name} ({field.type}): {field.summary}" + (f": {listed}" if listed else "")
    yield f"To correct a type, give --field NAME:TYPE with one of {', '.join(TYPES)}, or edit params.yaml."


def _budget(settings: SweepSettings, rows: int, groups: int) -> Iterator[str]:
    yield (
        f"{rows:,} certification rows can certify {EXACT.upper_bound(rows):.1%} at the tightest, "
        "with all accepted and none wrong."
    )
    if settings.risk_budget == "auto":
        yield "Validation will choose 2%, 5% or 10%, before certification. --risk-budget sets it instead."
    wanted = BUDGETS if settings.risk_budget == "auto" else (settings.risk_budget,)
    if beyond := [budget for budget in wanted if rows < _rows_for(budget)]:
        needed = math.ceil(_rows_for(beyond[-1]) * groups / rows / 100) * 100
        yield f"A good model needs about {needed:,} distinct rows in all to certify {percent(beyond[-1])}."
    if rows < _rows_for(settings.ceiling(wanted[-1])):
        yield "With these, the bundle will probably escalate everything."


def _rows_for(budget: float) -> int:
    """Return how many certification rows a good model needs to certify the budget."""
    accepted = np.unique(np.geomspace(1, 1e9, 5000).round())
    return math.ceil(
        accepted[EXACT.passes(accepted, _EXPECTED_ERRORS, min(budget, 0.99))].min(initial=1e9)
        / _EXPECTED_COVERAGE
    )


def notes(survey: Survey) -> Iterator[str]:
    groups = Counter(label for label, _ in {(label, r.group) for r in survey.rows for label in _labels(r)})
    if few := sorted(label for label, count in groups.items() if count < _FEW_GROUPS):
        yield f"Under {_FEW_GROUPS} distinct rows, too few to learn or to measure: {some(few)}. Add more."
    yield from lookalikes(groups)
    for label, spellings in survey.account["merged_spellings"].items():
        yield f'Read as "{label}": {some(spellings)}.'
    if blank := survey.account["extra_rows"].get(UNLABELLED):
        yield f"Kept as unlabelled text: {plural(blank, 'row')}."
    bare = sum(row.spans == () for row in survey.rows)
    if bare > _FEW_WITHOUT_SPANS * len(survey.rows):
        yield (
            f"{bare:,} of {plural(len(survey.rows), 'row')} have no span, and so teach that there is nothing "
            "to tag. If they are not labelled yet, remove them."
        )
    for reason, dropped in survey.account["dropped"].items():
        yield f"Left out: {plural(dropped['rows'], 'row')} ({reason}). Example: {dropped['examples'][0]}."
    for finding in survey.account["audit"].values():
        if rows := finding["rows"]:
            yield f"In {plural(rows, 'row')}, {finding['meaning']}. Example: {finding['examples'][0]}."


def _labels(row: Row) -> list[str]:
    if row.fields:
        return [label for _, label in field_classes(row.fields)]
    return [row.label] if row.label else [span.label for span in row.spans or ()]


def _duration(seconds: float) -> str:
    minutes = max(round(seconds / 60), 2)
    return f"{minutes} minutes" if minutes < 120 else f"{round(minutes / 60)} hours"


def _expected_seconds(params: TaskParams, survey: Survey) -> float:
    encoder, finetune, pretrain = params.encoder, params.finetune, params.pretrain
    width = encoder.width or _PINNED_WIDTHS[str(encoder.pin and encoder.pin.hub)]
    weights = 12 * (encoder.layers or 1) * width**2
    most = params.inputs.sequence_tokens if getattr(params.inputs, "max_windows", 1) else math.inf

    def tokens(rows: list[Row]) -> float:
        return sum(min(len(row.text) / CHARACTERS_PER_TOKEN + 2, most) for row in rows)

    epochs = finetune.epochs * (2 if finetune.mlm_weight else 1)
    epochs += 0 if pretrain.objective == "none" else pretrain.epochs
    train = survey.sampled("train")
    once = tokens(train)
    trained = once * epochs * min((getattr(finetune, "groups_per_epoch", None) or math.inf) / len(train), 1)
    scored = finetune.epochs * tokens(survey.sampled("validation"))
    if params.has_probe:
        scored += once
    scored += _HELD_OUT_PASSES * sum(tokens(survey.sampled(split)) for split in HELD_OUT)
    reading = _SECONDS_PER_CHARACTER * sum(len(row.text) for row in survey.rows)
    return _FIXED_SECONDS + reading + weights * (6 * trained + 2 * scored) / _FLOPS
