"""Jevstiller and TRACER on the first order of each steady replay, with the encoder that sortgate picks there.

Both get all-MiniLM-L6-v2's embeddings, and the teacher's class with no probabilities. Each is run at rising
budgets until it truly differs on as many of all answers as sortgate did, and its savings there are
interpolated.

- Jevstiller runs its own loop. Its default waits for 50 answers in a class before it serves it, which saves
  less here, so that wait is cut to 5.
- TRACER has no loop, so it is fitted on the answers so far, at 1,500 of them and
  whenever they have grown by half. Gradient boosting is left out, as its docs advise with many classes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import jevstiller
import numpy as np
import pandas as pd
import tracer
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

from benchmarks.replays import STEADY, shuffled, steady
from sortgate.task import load_tasks

COLUMNS = ["stream", "tool", "saved", "true disagreement, of all"]
_BUDGET_MULTIPLES = (1, 1.6, 2.5)
_BATCH_ROWS = 20

Embed = Callable[[Sequence[str]], NDArray]
Answers = list[str | None]
"""The tool's own answer to each row, or None where it called the teacher."""


def run_jevstiller(table: pd.DataFrame, embed: Embed, budget: float, folder: str) -> Answers:
    classes, answers = sorted(set(table.answer)), []
    said = {
        text: jevstiller.TeacherOutput(answer, {name: float(name == answer) for name in classes}, 1.0)
        for text, answer in zip(table.text, table.answer, strict=True)
    }
    loop = jevstiller.Jevstiller(
        jevstiller.Task("replay", "", classes, target_agreement=1 - budget),
        jevstiller.ReplayTeacher(said),
        folder,
        encoder=SimpleNamespace(id="minilm", dim=embed(table.text[:1]).shape[1], encode=embed),
        config=jevstiller.Config(training="inline", min_samples_per_class=5),
    )
    with closing(loop):
        for start in range(0, len(table), _BATCH_ROWS):
            results = loop.classify_batch(list(table.text[start : start + _BATCH_ROWS]))
            answers += [None if result.source == "teacher" else result.label for result in results]
    return answers


def run_tracer(table: pd.DataFrame, embed: Embed, budget: float, folder: str) -> Answers:
    target, traces = round(1 - budget, 3), Path(folder, "traces.jsonl")
    config = tracer.FitConfig(target, (target,), verbose=False, skip_candidates=("gbt",))
    answers: Answers = []
    router, due = None, 1500
    for start in range(0, len(table), _BATCH_ROWS):
        if answers.count(None) >= due:
            known = table[:start][[answer is None for answer in answers]]
            known[["text", "answer"]].to_json(traces, orient="records", lines=True)
            fitted = tracer.fit(traces, place := Path(folder, str(start)), embed(known.text), config)
            router = tracer.load_router(place) if fitted.manifest.selected_method else router
            due = 1.5 * len(known)
        vectors = embed(table.text[start : start + _BATCH_ROWS])
        answers += router.predict_batch(vectors)["labels"] if router else [None] * len(vectors)
    return answers


def line(stream: str, tool: str, *shares: float | None) -> str:
    return f"| {stream} | {tool} | {' | '.join('' if s is None else f'{s:.1%}' for s in shares)} |"


def at_same_disagreement(runs: Iterable[tuple[float, float]], ours: float) -> tuple[float, float]:
    """From each run's savings and disagreement, find the savings where the disagreement reaches ours."""
    saved = differed = 0.0
    for more_saved, more_differed in runs:
        if more_differed >= ours:
            return float(np.interp(ours, [differed, more_differed], [saved, more_saved])), ours
        saved, differed = max((saved, differed), (more_saved, more_differed))
    return saved, differed


_vectors: dict[str, NDArray] = {}


@cache
def _encoder() -> SentenceTransformer:
    pin = load_tasks()["licenses"].params.encoder.pin
    return SentenceTransformer(pin.hub, revision=pin.revision)


def embedded(texts: Sequence[str]) -> NDArray:
    if new := sorted(set(texts) - _vectors.keys()):
        _vectors.update(zip(new, _encoder().encode(new, normalize_embeddings=True), strict=True))
    return np.stack([_vectors[text] for text in texts])


def _runs(run: Callable[..., Answers], table: pd.DataFrame, budget: float) -> Iterator[tuple[float, float]]:
    for multiple in _BUDGET_MULTIPLES:
        with TemporaryDirectory() as scratch:
            answers = np.array(run(table, embedded, multiple * budget, scratch))
        own = pd.notna(answers)
        yield own.mean(), (own & (answers != table.answer.to_numpy())).mean()


def measure(data: Path, folder: Path) -> Iterator[str]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (file, column, budget) in STEADY.items():
        ours, table = steady(data, folder.absolute(), name, 0), shuffled(data, file, column)
        yield line(name, "sortgate", ours["saved"], differed := ours["disagreement_of_all"])
        embedded(table.text)
        for tool, run, start in (("Jevstiller", run_jevstiller, differed), ("TRACER", run_tracer, budget)):
            yield line(name, tool, *at_same_disagreement(_runs(run, table, start), differed))
