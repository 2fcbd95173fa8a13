"""Public tasks, as a new user would train them: `init`, `dvc repro`, and the bundle on a test file.

Each task is built under three split seeds, and timed on the first. A workspace that is finished is not built
again. The peers train on every row that sortgate trained or validated on.

- The frozen embedding is the task's own encoder, with logistic regression.
- TF-IDF is a linear SVM on words, word pairs and runs of 2 to 5 characters.
- SetFit has the same encoder, and 100 steps of its contrastive training, on the first seed.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from ruamel.yaml import YAML
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

import sortgate
from benchmarks.processes import cost
from sortgate.data.rows import Row, read_split
from sortgate.inputs import Columns, read
from sortgate.inputs.deciding import labelled_records
from sortgate.runtime.bundle import read_certificate
from sortgate.runtime.files import read_json, write_json
from sortgate.task import Paths, load_tasks

SEEDS = (42, 43, 44)
TASKS = {  # The training file, its test file, and the options of `init`.
    "intents/banking77_train.parquet": ("banking77_test", "--risk-budget", "0.02"),
    "intents/banking77_600.parquet": ("banking77_test",),
    "intents/clinc_500.parquet": ("clinc_test",),
    "slots/snips_train.conll": ("snips_test",),
    "intents/arabic_train.parquet": ("arabic_test",),
}
COLUMNS = ["task", "accuracy", "accepted", "wrong, of those", "certified", "guarded", "minutes"]
COLUMNS += ["frozen embedding", "TF-IDF", "SetFit"]
PATHS = Paths("task")
_FEW_ROWS = 1000


def build(data: Path, workspace: Path, seed: int, options: Sequence[str]) -> float:
    """The minutes that `init` and `dvc repro` took."""
    if not (record := workspace / "cost.json").exists():
        seconds, _ = cost(
            ["sortgate", "init", workspace, "--from", data, "--name", "task", *options], stdout=sys.stderr
        )
        params = (yaml := YAML()).load(workspace / "params.yaml")
        params["tasks"]["task"]["dataset"]["split"]["seed"] = seed
        yaml.dump(params, workspace / "params.yaml")
        seconds += cost(["dvc", "repro"], cwd=workspace, stdout=sys.stderr)[0]
        write_json(record, {"minutes": seconds / 60})
    return read_json(record)["minutes"]


def gate_figures(bundle: Path, rows: Sequence[Row]) -> list[float]:
    decisions = sortgate.load(bundle).predict([row.text for row in rows])
    right = np.array(
        [
            (d.guess and d.guess.label, d.spans) == (r.label, r.spans)
            for r, d in zip(rows, decisions, strict=True)
        ]
    )
    accepted = np.array([decision.route == "accept" for decision in decisions])
    guarded = np.mean([bool({*d.reasons} - {"low_confidence", "not_certified"}) for d in decisions])
    return [right.mean(), accepted.mean(), np.mean(~right[accepted]), guarded]


@cache
def _encoder(name: str, revision: str):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, revision=revision)
    known: dict[str, NDArray] = {}

    def embed(texts: Sequence[str]) -> NDArray:
        if new := sorted(set(texts) - known.keys()):
            known.update(zip(new, model.encode(new, normalize_embeddings=True), strict=True))
        return np.array([known[text] for text in texts])

    return embed


def peer_accuracies(workspace: Path, test: Sequence[Row], setfit: bool) -> list[float]:
    pin = load_tasks(workspace / "params.yaml")["task"].params.encoder.pin
    train = [row for split in ("train", "validation") for row in read_split(workspace / PATHS.dataset, split)]
    if not train[0].label:
        return [np.nan] * 3
    (texts, labels), (unseen, truth) = (
        ([r.text for r in rows], [r.label for r in rows]) for rows in (train, test)
    )
    embed = _encoder(pin.hub, pin.revision)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return [
        LogisticRegression(C=30, max_iter=1000).fit(embed(texts), labels).score(embed(unseen), truth),
        make_pipeline(make_union(words, characters), LinearSVC()).fit(texts, labels).score(unseen, truth),
        np.mean(_setfit(pin.hub, pin.revision, texts, labels, unseen) == truth)
        if setfit and len(train) < _FEW_ROWS
        else np.nan,
    ]


def _setfit(name: str, revision: str, texts: list[str], labels: list[str], unseen: list[str]) -> NDArray:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(name, revision=revision, head_params={"C": 30})
    with TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        arguments = TrainingArguments(scratch, max_steps=100, report_to="none", save_strategy="no")
        Trainer(model, arguments, Dataset.from_dict({"text": texts, "label": labels})).train()
    return np.array(model.predict(unseen))


def measure(data: Path, folder: Path) -> Iterator[str]:
    for name, (test_name, *options) in TASKS.items():
        file, runs, bounds = (data / name).resolve(), [], []
        for seed in SEEDS:
            minutes = build(file, workspace := folder / f"{file.stem}-{seed}", seed, options)
            records = labelled_records(bundle := workspace / PATHS.bundle, file.with_stem(test_name))
            test = [Row(id=r.id, text=r.text, label=r.label or None, spans=r.spans) for r in records]
            runs.append(
                [*gate_figures(bundle, test), minutes, *peer_accuracies(workspace, test, seed == SEEDS[0])]
            )
            bounds.append(f"{bound:.1%}" if (bound := read_certificate(bundle).answer.risk_bound) else "shut")
            print(file.stem, seed, bounds[-1], np.round(runs[-1], 4), file=sys.stderr, flush=True)
        cells = [
            "" if np.isnan(column).all() else f"{np.nanmean(column):.1%}" for column in np.transpose(runs)
        ]
        cells[3:5] = ", ".join(bounds), cells[3], f"{runs[0][4]:.1f}"
        yield f"| {file.stem} | {' | '.join(cells)} |"
    foreign = [record.text for record in read(data / "intents/clinc_out_of_scope.parquet", Columns())]
    gates = (sortgate.load(folder / f"banking77_train-{seed}" / PATHS.bundle) for seed in SEEDS)
    share = np.mean([decision.route == "escalate" for gate in gates for decision in gate.predict(foreign)])
    yield f"\nWith the Banking77 bundles, {share:.1%} of clinc_out_of_scope escalates."
