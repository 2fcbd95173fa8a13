import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
SWAPS = {
    "baseline": ("params.baseline, params.inputs", "params.inputs, params.baseline"),
    "calibrate": ("task.params.calibrate", "task.params.sweep"),
    "dataset": ("read_rows(task.sources, settings), settings", "task.sources, settings"),
    "finetune": ("labels, tokenizer, train", "tokenizer, labels, train"),
}


def test_mypy_catches_a_wrong_argument_in_a_stages_call_into_a_kind(tmp_path):
    for stage, (right, wrong) in SWAPS.items():
        source = (ROOT / "stages" / f"{stage}.py").read_text()
        assert right in source
        (tmp_path / f"{stage}.py").write_text(source.replace(right, wrong))
    mypy = [sys.executable, "-m", "mypy", *tmp_path.glob("*.py")]
    found = subprocess.run(mypy, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert {Path(line.partition(":")[0]).stem for line in found if "[arg-type]" in line} == set(SWAPS)
