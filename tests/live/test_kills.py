"""A process dies in the middle of each transaction that changes the account or the version in service."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import sortgate
from bundles import make_rows
from lives import Coin, add_version, deployment, logged, truth
from sortgate.certify.account import FIRST_DEBTS, charges
from sortgate.live import lifecycle, totals
from sortgate.live.status import read_status
from sortgate.live.store import BundleStore
from sortgate.live.task import open_task

TEXT = make_rows(1, 4)[0].text
POINTS = {  # The function after which it dies, the calls that it lets pass, and the audits then owed.
    "as an audit is drawn": (totals, "add", 0, 0),
    "as its answer is logged": (totals, "add", 1, 1),
    "once the new bundle is copied": (BundleStore, "add", 0, 0),
    "between the old version and the new": (lifecycle, "_move", 1, 0),
}


def audit_and_learn(workspace, bundle):
    with sortgate.Router(workspace, teacher=truth) as router:
        router.coin = Coin(audits=True)
        router.route([TEXT])
        add_version(router.task, bundle)


def in_service(task):
    [number] = [version.number for version in read_status(task).versions if version.state == "serving"]
    assert sortgate.load(task.folder / "versions" / str(number)).predict([TEXT])
    return number


@pytest.mark.parametrize("point", POINTS)
def test_one_version_serves_and_the_account_matches_the_rows(served, bundle, point):
    path = os.pathsep.join([str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, __file__, served.workspace, bundle, point]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": path}).returncode == 9

    owed = [row for row in logged(served) if row.call == "pending"]
    assert (in_service(served), len(owed)) == (1, POINTS[point][-1])
    debt = FIRST_DEBTS[-1] + sum(charges(row.audit_rate)[-1] for row in owed)
    assert deployment(served).account(0.05).debts[-1] == pytest.approx(debt)
    assert read_status(served).requests == len(logged(served))
    audit_and_learn(open_task(served.workspace), bundle)
    assert in_service(served) == 2


if __name__ == "__main__":
    owner, name, spared, _ = POINTS[sys.argv[3]]
    real, calls = getattr(owner, name), []

    def fatal(*arguments):
        calls.append(real(*arguments))
        if len(calls) > spared:
            os._exit(9)
        return calls[-1]

    setattr(owner, name, fatal)
    audit_and_learn(Path(sys.argv[1]), Path(sys.argv[2]))
