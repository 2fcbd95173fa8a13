"""One script for each stage of dvc.yaml. Most only call their step in `sortgate.train.steps`."""

import sys
from pathlib import Path

# `dvc exp run --temp` and `--queue` run in a snapshot. Use the snapshot's library, not the installed one.
sys.path.insert(0, str(Path(__file__).parent.parent / "pipeline"))

import gc

gc.disable()  # Collecting would add half to the time of importing torch. `task.run` turns it on again.
