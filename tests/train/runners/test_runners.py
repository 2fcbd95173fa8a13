import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from projects import STAGES, TRAINING, job, outputs, run_stage, set_params
from sortgate.errors import SortgateError
from sortgate.runtime.files import read_json
from sortgate.train import loop, runners

# Killed halfway through writing its tenth checkpoint, which falls in the second epoch.
DOOMED = """
import os, runpy, signal, sys, torch
save = torch.save
def save_or_die(state, file):
    save(state, file)
    if len(state.get("history", {}).get("losses", ())) == 10:
        file.truncate(100)
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = save_or_die
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""

# From the first step on, an exchange gives up after three seconds. The first validation takes six.
SLOW = """
import datetime, runpy, time, torch
from sortgate.train import loop
check, end_epoch = loop._check, loop._end_epoch
def impatient(*arguments):
    torch.distributed.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=3))
    check(*arguments)
def slow(plan, checkpoints, history, first_step):
    time.sleep(0 if first_step else 6)
    end_epoch(plan, checkpoints, history, first_step)
loop._check, loop._end_epoch = impatient, slow
runpy.run_path({script!r}, run_name="__main__")
"""


@pytest.mark.parametrize("stage", TRAINING)
def test_stage_killed_mid_epoch_resumes_to_the_same_bytes(stage, capsys):
    unbroken, steps = outputs(stage), len(read_json(job(stage).output / "work.json")["losses"])
    assert steps / 2 < 9 < steps
    shutil.rmtree(job(stage).output)
    killed = subprocess.run([sys.executable, "-c", DOOMED, job(stage).script, "t"])
    assert (killed.returncode, outputs(stage)) == (-signal.SIGKILL, {})
    run_stage(stage)
    assert f"Resuming after step 9 of {steps}" in capsys.readouterr().out
    assert outputs(stage) == unbroken
    assert not list(Path(".resume").rglob("*.pt"))


@pytest.mark.parametrize("stage", TRAINING)
def test_changed_params_code_or_data_never_find_an_old_checkpoint(stage, tmp_path, monkeypatch):
    monkeypatch.setattr(runners, "LIBRARY", shutil.copytree(runners.LIBRARY, tmp_path / "library"))
    keys = [job(stage).key]
    set_params(checkpoint_seconds=5, modal={"budget_usd": 9})
    set_params("sweep", risk_budget=0.1)
    (runners.LIBRARY / "cli/predict.py").write_text("")
    assert job(stage).key == keys[0], "none of that can change the weights"
    for change in (
        lambda: set_params(stage, seed=1),
        lambda: set_params(smoke=True),
        lambda: (runners.LIBRARY / "train/loop.py").write_text(""),
        lambda: Path("data/t/dataset/train.parquet").write_text(""),
    ):
        change()
        assert job(stage).key not in keys
        keys.append(job(stage).key)


@pytest.mark.parametrize("stage", TRAINING)
def test_job_covers_what_dvc_yaml_lists(stage):
    listed = yaml.safe_load((STAGES.parent / "dvc.yaml").read_text())["stages"][stage]["do"]
    deps = [Path(dep).parts for dep in listed["deps"]]
    assert {parts[2] for parts in deps if parts[0] == "data"} == set(runners.READS[stage])
    assert {parts[2] for parts in deps if parts[0] == "pipeline"} <= set(runners.CODE)
    assert {key.split(".")[2] for key in listed["params"] if "." in key} == runners.SECTIONS[stage]


@pytest.mark.parametrize("stage", TRAINING)
def test_two_processes_give_the_loss_curve_of_one_at_the_same_effective_batch(stage):
    alone = read_json(job(stage).output / "work.json")["losses"]
    shutil.rmtree(job(stage).output)
    set_params(stage, processes=2, accumulation=1)
    run_stage(stage)
    assert read_json(job(stage).output / "work.json")["losses"] == pytest.approx(alone, rel=1e-4)


def test_several_machines_need_to_be_told_where_to_meet(monkeypatch):
    monkeypatch.delenv("NODE_RANK", raising=False)
    set_params("pretrain", machines=2)
    with pytest.raises(SortgateError, match="On each machine, set NODE_RANK"):
        run_stage("pretrain")


def test_smoke_run_takes_eight_steps():
    set_params(smoke=True)
    run_stage("finetune")
    assert len(read_json(job("finetune").output / "work.json")["losses"]) == 8


def test_other_processes_outwait_a_validation_that_is_longer_than_their_timeout(tmp_path):
    set_params("finetune", processes=2, accumulation=1)
    shutil.rmtree(job("finetune").output)
    (script := tmp_path / "finetune.py").write_text(SLOW.format(script=str(job("finetune").script)))
    runners._start_processes(runners.Job(script, job("finetune").task), tmp_path / "checkpoints")
    assert len(read_json(job("finetune").output / "curve.json")) == 2


def test_a_full_gpu_is_told_what_to_change(monkeypatch):
    def train(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(loop, "train", train)
    with pytest.raises(SortgateError, match=r"Under finetune .* turn on gradient_checkpointing, or halve"):
        run_stage("finetune")
