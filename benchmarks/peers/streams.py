"""Jevstiller and TRACER on the first order of each steady replay, with the encoder that sortgate picks there.

Both get all-MiniLM-L6-v2's embeddings, and the teacher's class with no probabilities.

- Jevstiller runs its own loop. Its budget is a share of all requests, and ours of those that the gate
  answers, so it gets our budget times our final coverage. It runs at its defaults, which wait for 50 answers
  in a class before they serve it, and again with that wait cut to 5.
- TRACER's budget is ours already. It has no loop, so it is fitted on the answers so far, at 1,500 of them and
  whenever they have grown by half. Gradient boosting is left out, as its docs advise with many classes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import jevstiller
import numpy as np
import pandas as pd
import tracer
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from sortgate.live.replay.run import FINAL_ROWS

from benchmarks.replays import STEADY, shuffled, steady
from sortgate.task import load_tasks

COLUMNS = ["stream", "tool", "saved", "answered, of the last 1,000", "true disagreement"]
_BATCH_ROWS = 20

Embed = Callable[[Sequence[str]], NDArray]
Answers = list[str | None]
"""The tool's own answer to each row, or None where it called the teacher."""


def run_jevstiller(table: pd.DataFrame, embed: Embed, budget: float, least: int, folder: str) -> Answers:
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
        config=jevstiller.Config(training="inline", min_samples_per_class=least),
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


def measure(data: Path, folder: Path) -> Iterator[str]:
    pin, vectors = load_tasks()["licenses"].params.encoder.pin, {}
    encoder = SentenceTransformer(pin.hub, revision=pin.revision)
    folder.mkdir(parents=True, exist_ok=True)

    def embed(texts: Sequence[str]) -> NDArray:
        return np.stack([vectors[text] for text in texts])

    for name, (file, column, budget) in STEADY.items():
        ours, table = steady(data, folder.absolute(), name, 0), shuffled(data, file, column)
        yield line(name, "sortgate", ours["saved"], ours["final_coverage"], ours["disagreement"])
        if new := sorted(set(table.text) - vectors.keys()):
            vectors |= zip(new, encoder.encode(new, normalize_embeddings=True), strict=True)
        of_all = budget * ours["final_coverage"]
        for tool, run, *settings in (
            ("Jevstiller", run_jevstiller, of_all, 50),
            ("Jevstiller, 5 a class", run_jevstiller, of_all, 5),
            ("TRACER", run_tracer, budget),
        ):
            with TemporaryDirectory() as scratch:
                answers = np.array(run(table, embed, *settings, scratch))
            own = pd.notna(answers)
            differed = (answers != table.answer.to_numpy())[own].mean() if own.any() else None
            yield line(name, tool, own.mean(), own[-FINAL_ROWS:].mean(), differed)
