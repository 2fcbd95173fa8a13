"""Does pre-training keep its memory flat? Its peak on one million strings, and on ten million.

python -m benchmarks.streaming     # after make repro

The strings are the address task's synthetic ones, each made distinct by a number.
"""

import shutil
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from ruamel.yaml import YAML

from benchmarks.processes import run_stage
from sortgate.data.rows import SYNTHETIC, read_split, write_shards
from sortgate.task import Paths

TASK, SIZES, STEPS = "addresses", (1_000_000, 10_000_000), 300


def peak_gigabytes(strings: int) -> float:
    paths, yaml = Paths(TASK), YAML()
    pool = cycle(row.text for row in read_split(paths.dataset, SYNTHETIC))
    params = yaml.load(Path("params.yaml"))
    params["tasks"][TASK]["pretrain"].update(objective="mlm", max_steps=STEPS)
    with TemporaryDirectory() as scratch:
        project = Path(scratch)
        yaml.dump(params, project / "params.yaml")
        for folder in (paths.encoder, paths.tokenizer.parent):
            shutil.copytree(folder, project / folder)
        write_shards(project / paths.dataset, (f"{n} {text}" for n, text in enumerate(islice(pool, strings))))
        return run_stage("pretrain", TASK, project)[1]


def main() -> None:
    peaks = [peak_gigabytes(strings) for strings in SIZES]
    for strings, peak in zip(SIZES, peaks, strict=True):
        print(f"{strings:,} strings: peak {peak * 1000:.0f} MB in {STEPS} steps")
    print(f"ratio: {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    main()
