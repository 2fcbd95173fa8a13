"""A smoke run of the modernbert preset with its real weights: two steps, the graph, parity, a prediction.

python -m benchmarks.modernbert FOLDER

The documents are generated, and each split has one of over 1,024 tokens. It says nothing of accuracy.
"""

import argparse
import csv
import random
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

import sortgate
from sortgate.runtime.files import read_json
from sortgate.task import Paths

TOPICS = {
    ("contract", "lease"): "tenant rent premises landlord term",
    ("contract", "supply"): "goods delivery supplier order price",
    ("claim", "fire"): "fire smoke burnt insured loss",
    ("claim", "water"): "water leak pipe insured loss",
}
FILLER = "the a of to and shall be in on with from this that any such each by at"
SPLITS = {"train": 64, "validation": 8, "certification": 8, "test": 8}


def document(rng: random.Random, topic: str, words: int) -> str:
    return " ".join(rng.choices(f"{topic} {FILLER}".split(), k=words))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, rng, paths = parser.parse_args().folder, random.Random(0), Paths("smoke")
    table, workspace = folder / "smoke.csv", folder / "workspace"
    folder.mkdir(parents=True)
    with table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "sublabel", "split"])
        for split, rows in SPLITS.items():
            for row, (labels, topic) in enumerate(list(TOPICS.items()) * (rows // len(TOPICS))):
                writer.writerow([document(rng, topic, 20 + row % 9 if row else 1100), *labels, split])

    subprocess.run(["sortgate", "init", workspace, "--from", table, "--preset", "modernbert"], check=True)
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    params["tasks"]["smoke"]["finetune"]["max_steps"] = 2
    params["tasks"]["smoke"]["calibrate"]["fuse"] = False  # Or the lexical model would answer alone.
    yaml.dump(params, workspace / "params.yaml")
    subprocess.run(["dvc", "repro"], cwd=workspace, check=True)

    parity = read_json(workspace / paths.parity)
    print(f"parity: {parity['max_diff']:.0e} at lengths {parity['lengths']}")
    [decision] = sortgate.load(workspace / paths.bundle).predict([document(rng, "tenant rent", 2000)])
    print(f"prediction: {decision.guess}, {decision.read}")


if __name__ == "__main__":
    main()
