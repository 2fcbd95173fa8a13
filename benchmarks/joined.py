"""Is a permissive licence still accepted as permissive with a stricter one, or a rider, after it?

python -m benchmarks.joined [--split validation]     # after make repro
"""

import argparse
import random

import numpy as np

import sortgate
from sortgate.data.rows import read_split
from sortgate.task import Paths

PAIRS = 1000
RIDER = "You may use this work for non-commercial purposes only. Any commercial use requires a paid licence."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    paths, rng = Paths("licenses"), random.Random(0)
    rows, gate = read_split(paths.dataset, parser.parse_args().split), sortgate.load(paths.bundle)
    permissive = [row.text for row in rows if row.label == "permissive"]
    stricter = [row.text for row in rows if row.label in ("copyleft", "restricted")]
    for name, texts in {
        "alone": permissive,
        "with a stricter licence": [
            f"{rng.choice(permissive)}\n\n{rng.choice(stricter)}" for _ in range(PAIRS)
        ],
        "with a rider": [f"{text}\n\n{RIDER}" for text in permissive],
    }.items():
        share = np.mean([decision.label == "permissive" for decision in gate.predict(texts)])
        print(f"{name}: {share:.1%} of {len(texts)} are accepted as permissive")


if __name__ == "__main__":
    main()
