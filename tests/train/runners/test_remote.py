"""Modal's place is taken by a folder, and by a process that runs the remote function's body."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from projects import TRAINING, job, outputs, run_stage, set_params
from sortgate.errors import SortgateError
from sortgate.runtime.files import sha256_file
from sortgate.train.runners import modal
from sortgate.train.runners.worker import BLOBS, RESULT, RUNS, Limits

CONTAINER = """
import json, pathlib, sys
from sortgate.train.runners.worker import Limits, work
outcome = work(json.loads(sys.argv[1]), pathlib.Path.cwd(), lambda: None, Limits(**json.loads(sys.argv[2])))
pathlib.Path("outcome").write_text(outcome)
"""


class FolderCloud:
    def __init__(self, volume):
        self.volume, self.limits, self.uploads, self.calls = volume, Limits(), [], 0

    def connect(self):
        self.volume.mkdir(exist_ok=True)

    def names(self, folder):
        return {path.name for path in self.volume.glob(f"{folder}/*")}

    def read(self, path):
        return [(self.volume / path).read_bytes()]

    def upload(self, files):
        (self.volume / BLOBS).mkdir(exist_ok=True)
        for name, path in files.items():
            shutil.copyfile(path, self.volume / name)
            self.uploads.append(path)

    def call(self, request, job):
        self.calls += 1
        arguments = map(json.dumps, (request, vars(self.limits)))
        subprocess.run([sys.executable, "-c", CONTAINER, *arguments], cwd=self.volume, check=True)
        return (self.volume / "outcome").read_text()


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    cloud = FolderCloud(tmp_path / "volume")
    monkeypatch.setattr(modal, "Modal", lambda: cloud)
    set_params(runner="modal", modal={"budget_usd": 1})
    return cloud


def test_run_that_reaches_its_cap_stops_and_a_higher_one_finishes_it_as_a_local_run(cloud, capfd):
    local = {stage: outputs(stage) for stage in TRAINING}
    for stage in TRAINING:
        shutil.rmtree(job(stage).output)
    # At 36 dollars an hour, four dollars buy 400 seconds. The margins leave one of them for training.
    prices = {"gpus": {"l4": {"usd_per_hour": 36}}, "core_usd_per_hour": 0, "gib_usd_per_hour": 0}
    cloud.limits = Limits(start_seconds=109, stop_seconds=290)
    set_params(modal={"budget_usd": 4, "prices": prices})
    for _ in range(2):
        with pytest.raises(SortgateError, match=r"has used \$1\.\d\d of its \$4\.00, and is not finished"):
            run_stage("pretrain")
    assert (cloud.calls, outputs("pretrain")) == (1, {})

    set_params(modal={"budget_usd": 20, "prices": prices})
    for stage in TRAINING:
        run_stage(stage)
    assert {stage: outputs(stage) for stage in TRAINING} == local
    printed = capfd.readouterr().out
    assert printed.index("Estimate: 0.08 hours, $3.0") < printed.index("Uploading")
    assert "Resuming after step 1 of" in printed
    assert len(set(cloud.uploads)) == len(cloud.uploads) - 1, "only the changed params went up twice"
    assert not [path for path in cloud.uploads if path.is_relative_to("data/t/pretrain")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "set modal.budget_usd"),
        ({"budget_usd": 0.05}, r"the estimate of \$0\.10 is over modal.budget_usd"),
        ({"budget_usd": 9, "gpu": "L5"}, r'"L5", which has no price \(known: T4, L4'),
        ({"budget_usd": 9, "gpu": "L5", "prices": {"gpus": {"L5": {"usd_per_hour": 1}}}}, "and fp32_tflops"),
        ({"budget_usd": 0}, "greater than 0"),
    ],
)
def test_refusal_comes_before_the_cloud_is_touched(cloud, settings, message):
    set_params(modal=settings)
    with pytest.raises(SortgateError, match=message):
        run_stage("finetune")
    assert not cloud.volume.exists()


def test_several_machines_are_refused(cloud):
    set_params("finetune", machines=2)
    with pytest.raises(SortgateError, match="on one machine"):
        run_stage("finetune")


@pytest.fixture
def finished(cloud):
    """A volume that holds the result of pre-training, which the project lacks."""
    run, output = cloud.volume / RUNS / job("pretrain").key, job("pretrain").output
    run.mkdir(parents=True)
    (run / RESULT).write_text(json.dumps(outputs("pretrain")))
    cloud.upload({f"{BLOBS}/{sha256_file(path)}": path for path in output.iterdir()})
    shutil.rmtree(output)
    return run / RESULT


def test_corrupted_download_is_refused_whole_and_the_next_try_costs_nothing(cloud, finished):
    expected = json.loads(finished.read_text())
    blob = cloud.volume / BLOBS / expected["model.safetensors"]
    sound = blob.read_bytes()
    blob.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
    with pytest.raises(SortgateError, match=r"model\.safetensors does not match its hash"):
        run_stage("pretrain")
    assert not list(Path("data/t").rglob("pretrain"))
    blob.write_bytes(sound)
    run_stage("pretrain")
    assert (outputs("pretrain"), cloud.calls) == (expected, 0)


def test_download_cannot_write_outside_the_stages_output(finished):
    sha256 = json.loads(finished.read_text())["work.json"]
    finished.write_text(json.dumps({"../../escaped": sha256}))
    with pytest.raises(SortgateError, match="nothing was kept"):
        run_stage("pretrain")
    assert not list(Path().rglob("escaped"))


@pytest.mark.parametrize(
    ("status", "message"),
    [(None, "failed on the remote"), ("paused", "left no charge"), ("done", "No such file")],
)
def test_an_attempt_that_leaves_nothing_on_the_volume_is_not_launched_again(cloud, status, message):
    endings = iter([status])
    cloud.call = lambda request, job: next(endings)
    with pytest.raises((SortgateError, FileNotFoundError), match=message):
        run_stage("pretrain")
