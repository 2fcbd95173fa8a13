"""The ledger and the cap, with stages that only sleep. An hour costs 3,600 dollars, so a second costs one."""

import hashlib
from pathlib import Path

import pytest

from sortgate.train.runners.worker import BLOBS, JobRequest, Limits, work

LIMITS = Limits(start_seconds=10, stop_seconds=0.2, tick_seconds=0.05)


class Preemption(BaseException):
    pass


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "volume" / BLOBS).mkdir(parents=True)
    return tmp_path / "volume"


def request(volume, script, budget_usd):
    sha256 = hashlib.sha256(script.encode()).hexdigest()
    (volume / BLOBS / sha256).write_text(script)
    files, command = {"stage.py": sha256}, ["stage.py"]
    return JobRequest(
        key="k", files=files, command=command, output="o", budget_usd=budget_usd, usd_per_hour=3600
    )


def ledger(volume):
    return {entry: entry.read_text() for entry in volume.glob("runs/k/ledger/*")}


def test_attempts_that_vanish_without_settling_still_use_up_the_budget(volume):
    job, durable, attempts = request(volume, "import time; time.sleep(600)", 45), [], 0

    def commit():
        if len(durable) == attempts:  # Each attempt lives to make one commit.
            durable.append(ledger(volume))
        raise Preemption

    while LIMITS.seconds_left(job, sum(map(float, ledger(volume).values()))) > 0:
        with pytest.raises(Preemption):
            work(job, volume, commit, LIMITS)
        for entry, text in durable[-1].items():
            entry.write_text(text)
        attempts += 1
    assert attempts == 4
    assert work(request(volume, "raise SystemExit(1)", 45), volume, lambda: None, LIMITS) == "paused"


def test_stage_that_ignores_its_deadline_is_killed(volume):
    assert (
        work(request(volume, "import time; time.sleep(600)", 10.5), volume, lambda: None, LIMITS) == "paused"
    )


def test_stage_that_fails_is_paid_for_and_leaves_no_result(volume):
    assert work(request(volume, "raise SystemExit(1)", 999), volume, lambda: None, LIMITS) == "failed"
    assert [path.name for path in volume.glob("runs/k/*")] == ["ledger"]
    assert sum(map(float, ledger(volume).values())) > LIMITS.start_seconds


def test_damaged_upload_is_never_run_and_is_removed(volume, capsys):
    job = request(volume, "pass", 999)
    [blob] = (volume / BLOBS).iterdir()
    blob.write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    assert work(job, volume, lambda: None, LIMITS) == "failed"
    assert "stage.py was damaged" in capsys.readouterr().err
    assert (blob.exists(), Path("ran").exists()) == (False, False)
