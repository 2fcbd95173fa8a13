"""The `dataset` stage on 100,000 documents, beside itself on 10,000.

The documents are generated: Zipf's words, 200 on average. A third are filled into one of 20 forms, which
makes false candidates for near-duplicates, and a fifth are lightly edited copies of an earlier document.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.peers.timing import Line
from benchmarks.processes import run_stage
from sortgate.runtime.files import sha256_file

SIZES, VOCABULARY, FORMS, ROUNDS = (10_000, 100_000), 50_000, 20, 3


def documents(count: int) -> Iterator[dict[str, str]]:
    rng = np.random.default_rng(0)
    vocabulary = ["".join(rng.choice(list("etaoinshrdlu"), rng.integers(3, 9))) for _ in range(VOCABULARY)]

    def words(size: int) -> list[str]:
        return [vocabulary[i] for i in (VOCABULARY ** rng.random(size)).astype(int)]

    forms, made = [words(60) for _ in range(FORMS)], []
    for number in range(count):
        label, text, draw = f"type {number % 5}", words(rng.integers(40, 320)), rng.random()
        if draw < 0.2 and made:
            label, copied = made[rng.integers(len(made))]
            text = [*copied[:-2], *text[:2]]
        elif draw < 0.53:
            text = forms[rng.integers(FORMS)] + text
        made.append((label, text))
        yield {"text": " ".join(text), "label": label}


def prepare(count: int, project: Path) -> Path:
    project.mkdir()
    with (table := project / "rows.jsonl").open("w") as file:
        file.writelines(f"{json.dumps(document)}\n" for document in documents(count))
    task = {
        "kind": "classify",
        "sources": {"data": {"path": table.name, "sha256": sha256_file(table)}},
        "dataset": {"columns": {"label": "label"}},
        "encoder": {"layers": 1, "width": 32},
    }
    (project / "params.yaml").write_text(json.dumps({"tasks": {"generated": task}}))
    run_stage("sources", "generated", project)
    return project


def measure() -> Iterator[Line]:
    with TemporaryDirectory() as scratch:
        projects = [prepare(count, Path(scratch, str(count))) for count in SIZES]
        costs = [[run_stage("dataset", "generated", project) for project in projects] for _ in range(ROUNDS)]
    small, large = np.median(costs, axis=0)
    yield Line("seconds of dataset: 100,000 documents, beside 10,000", large[0], small[0])
    yield Line("the same, in GB at the peak", large[1], small[1])
