"""Answers with several fields: train on HWU and GoEmotions with every default, and measure on their tests.

python -m benchmarks.fields DATA FOLDER [NAME...]

DATA holds the Parquet files, in any of its folders. FOLDER keeps the bundles, the figures and one memo of
embeddings, so that each text is embedded once. A part that is finished is not run again.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import sortgate
from sortgate.certify.scorecard import Side
from sortgate.data.fields import guess_spec
from sortgate.data.rows import Row
from sortgate.data.settings import ColumnSettings, Pin
from sortgate.inputs import Columns
from sortgate.live.replay import read_field_stream, replay
from sortgate.params import TaskParams
from sortgate.project import presets
from sortgate.project.fields import FieldOptions
from sortgate.runtime.bundle import open_bundle, read_certificate
from sortgate.runtime.encoder import Embeddings
from sortgate.runtime.files import read_json, write_json
from sortgate.task import parse_tasks
from sortgate.train.fit import fit

SEEDS = (42, 43, 44)
FIELDS = {"hwu": ("scenario", "action", "mentions"), "emotions": ("emotions",)}


def read_rows(data: Path, name: str, split: str, fields: tuple[str, ...]) -> list[Row]:
    table = pd.read_parquet(next(data.rglob(f"{name}_{split}.parquet")))
    rows = []
    for number, cells in enumerate(table.to_dict("records")):
        values = {f: cells[f] if isinstance(cells[f], str) else sorted(cells[f]) for f in fields}
        rows.append(Row(id=f"{split}-{number}", text=cells["text"], fields=values, split=split))
    return rows


def default_params(rows: list[Row], seed: int, risk_budget: float | None = 0.1) -> TaskParams:
    """Return what `sortgate init` writes for these rows."""
    columns = pd.DataFrame([row.fields or {} for row in rows])
    specs = {name: guess_spec(name, list(cells)) for name, cells in columns.items()}
    text = presets.render(
        "classify", "default", presets.profile(rows, len(rows)), name="task", pin=Pin(path="data"),
        columns=ColumnSettings(label=None if specs else "label"), risk_budget=risk_budget, fields=specs,
    )  # fmt: skip
    return parse_tasks(text.replace("seed: 42", f"seed: {seed}"), Path("params.yaml"))["task"].params


Figures = dict[str, Any]


class Benchmark:
    def __init__(self, data: Path, folder: Path) -> None:
        self.data, self.folder = data, folder
        self.embeddings = Embeddings.load(folder / "embeddings.npz")

    def together(self, name: str, seed: int) -> Figures:
        """Train one model on all the fields."""
        bundle, memo_size, start = self.folder / f"{name}-{seed}", len(self.embeddings), time.process_time()
        self._fit(read_rows(self.data, name, "train", FIELDS[name]), seed, bundle)
        figures = {"cpu_seconds": time.process_time() - start, "embedded": len(self.embeddings) - memo_size}
        side = self._side(bundle, read_rows(self.data, name, "test", FIELDS[name]))
        last = FIELDS[name][-1]
        guesses = [decision.guess.fields[last] if decision.guess else [] for decision in side.decisions]
        return figures | {
            "right": side.correct.mean(),
            "accepted": side.accepted.mean(),
            "wrong_of_accepted": (side.accepted & ~side.correct).sum() / max(side.accepted.sum(), 1),
            "certified": float(read_certificate(bundle).thresholds.answer is not None),
            "micro_f1": micro_f1([row.fields[last] for row in side.rows], guesses),
        }

    def apart(self, seed: int) -> Figures:
        """Train a model for each of HWU's fields: the default classifier, or for the set its own task."""
        right = []
        for field in FIELDS["hwu"]:
            train, test = (
                _alone(read_rows(self.data, "hwu", split, (field,))) for split in ("train", "test")
            )
            self._fit(train, seed, bundle := self.folder / f"{field}-{seed}")
            right.append(self._side(bundle, test).correct)
        return {"right": np.all(right, axis=0).mean()}

    def cost(self) -> Figures:
        """Return the CPU seconds that each gate takes for 1,000 test texts: the least of three turns."""
        texts = [row.text for row in read_rows(self.data, "hwu", "test", ())][:1000]
        gates = {name: sortgate.load(self.folder / f"{name}-{SEEDS[0]}") for name in ("hwu", *FIELDS["hwu"])}
        seconds = dict.fromkeys(gates, np.inf)
        for name, gate in [*gates.items()] * 3:
            start = time.process_time()
            gate.predict(texts)
            seconds[name] = min(seconds[name], time.process_time() - start)
        return seconds

    def one_against_rest(self) -> Figures:
        """Train scikit-learn's linear models on TF-IDF of all the training rows."""
        train, test = (read_rows(self.data, "emotions", split, ("emotions",)) for split in ("train", "test"))
        vectoriser, labels = (
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2),
            MultiLabelBinarizer(),
        )
        features = vectoriser.fit_transform([row.text for row in train])
        targets = labels.fit_transform([row.fields["emotions"] for row in train])
        learners = {
            "svm": LinearSVC(random_state=0),
            "logistic": LogisticRegression(class_weight="balanced", solver="liblinear"),
        }
        figures = {}
        for name, learner in learners.items():
            model = OneVsRestClassifier(learner).fit(features, targets)
            guesses = labels.inverse_transform(
                model.predict(vectoriser.transform([row.text for row in test]))
            )
            figures[name] = micro_f1([row.fields["emotions"] for row in test], guesses)
        return figures

    def replay(self, name: str, seed: int) -> Figures:
        """Replay at a budget of 5%: all of HWU in a seeded order, or arXiv in its own."""
        if name == "arxiv":
            table, options = self._table("arxiv"), FieldOptions(["score"], within=["score=1"])
        else:
            table = pd.concat([self._table("hwu_train"), self._table("hwu_test")]).sample(
                frac=1, random_state=seed
            )
            options = FieldOptions(["scenario", "action"])
        table.to_parquet(file := self.folder / "stream.parquet", index=False)
        stream, start = read_field_stream(file, Columns(), options, [], print), time.process_time()
        figures = replay(stream, 0.05, seed=seed, embeddings=self.embeddings).figures()
        kept = ("saved", "saved_by_gate", "disagreement", "disagreement_of_all", "alarms")
        return {key: figures[key] or 0 for key in kept} | {"cpu_seconds": time.process_time() - start}

    def _table(self, name: str) -> pd.DataFrame:
        return pd.read_parquet(next(self.data.rglob(f"{name}.parquet")))

    def _fit(self, rows: list[Row], seed: int, bundle: Path) -> None:
        fit(rows, default_params(rows, seed), bundle, embeddings=self.embeddings)

    def _side(self, bundle: Path, rows: list[Row]) -> Side:
        return Side(open_bundle(bundle, embeddings=self.embeddings), rows)


def _alone(rows: list[Row]) -> list[Row]:
    """Make a choice the rows' class. A set stays a field."""
    values = [next(iter(row.fields.values())) for row in rows]
    if isinstance(values[0], list):
        return rows
    return [replace(row, label=value, fields=None) for row, value in zip(rows, values, strict=True)]


def micro_f1(truth: list[Any], guesses: list[Any]) -> float:
    labels = MultiLabelBinarizer().fit([*truth, *guesses])
    return f1_score(labels.transform(truth), labels.transform(guesses), average="micro")


def main(data: Path, folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(data, folder)
    parts: dict[str, list[Callable[[], Figures]]] = {
        "hwu": [partial(benchmark.together, "hwu", seed) for seed in SEEDS],
        "hwu-apart": [partial(benchmark.apart, seed) for seed in SEEDS],
        "hwu-cost": [benchmark.cost],
        "emotions": [partial(benchmark.together, "emotions", seed) for seed in SEEDS],
        "emotions-sklearn": [benchmark.one_against_rest],
        "hwu-replay": [partial(benchmark.replay, "hwu", seed) for seed in SEEDS],
        "arxiv-replay": [partial(benchmark.replay, "arxiv", SEEDS[0])],
    }
    for name in names or parts:
        runs = []
        for number, run in enumerate(parts[name]):
            if not (file := folder / f"{name}-{number}.json").is_file():
                write_json(file, {key: float(value) for key, value in run().items()})
                benchmark.embeddings.save(folder / "embeddings.npz")
            runs.append(read_json(file))
        print(name, flush=True)
        for key in runs[0]:
            each = ", ".join(f"{run[key]:.4g}" for run in runs)
            print(f"  {key}: {fmean(run[key] for run in runs):.4g} ({each})", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
