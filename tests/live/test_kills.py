"""A process dies in the middle of each transaction that leads from one version to the next."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from statistics import median

import pytest
from sortgate.live.dispatch import Arrival, Dispatcher
from sortgate.live.handback import hand_back
from sortgate.live.home import open_home
from sortgate.live.trials import conclude

import sortgate
from bundles import make_rows
from lives import make_home, put_on_trial, service, truth
from sortgate.live import shelf
from sortgate.live.log import totals, versions
from sortgate.text import Document

TEXTS = [row.text for row in make_rows(700, 4)]
POINTS = {  # The function after which it dies, the calls that it lets pass, and the trials counted by then.
    "as the trial begins": (versions, "create", 0, 1),
    "as audits join it": (totals, "add", 0, 2),
    "between the old version and the new": (versions, "move", 0, 2),
    "as the new one is about to serve": (versions, "move", 1, 2),
}


def advance(folder, bundle, number, threshold):
    """From wherever the log stands, until that version has had its trial."""
    with closing(Dispatcher(home := open_home(folder), seed=0)) as dispatcher:
        if service(home, log := dispatcher.log).next_number == number:
            put_on_trial(home, log, bundle, rows=300, thresholds=[threshold])
        if service(home, log).enrolling:
            answers = dispatcher.submit([Arrival(Document(text)) for text in TEXTS])
            for text, answer in zip(TEXTS, answers, strict=True):
                if answer.ask_teacher:
                    hand_back(home, log, answer.request_id, truth(text))
        conclude(home, log)


def standing(home):
    with closing(home.open_log()) as log:
        now = service(home, log)
    assert sortgate.load(shelf.certified(home, now.gate)).predict(TEXTS[:1])
    return [version.number for version in now.versions if version.state == "serving"], now.trials


@pytest.mark.parametrize("point", POINTS)
def test_one_version_serves_and_no_trial_is_lost_or_given_back(tmp_path, bundle, point):
    home = make_home(tmp_path)
    decisions = sortgate.load(bundle).predict(TEXTS)
    advance(tmp_path, bundle, 1, median(d.guess.sublabel_confidence or d.confidence for d in decisions))
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    assert (
        subprocess.run([sys.executable, __file__, tmp_path, bundle, point], env=environment).returncode == 9
    )

    assert standing(home) == ([1], POINTS[point][-1])
    advance(tmp_path, bundle, 2, 0.0)
    assert standing(home) == ([2], 2)


if __name__ == "__main__":
    module, name, spared, _ = POINTS[sys.argv[3]]
    real, calls = getattr(module, name), []

    def fatal(*arguments, **options):
        calls.append(real(*arguments, **options))
        if len(calls) > spared:
            os._exit(9)

    setattr(module, name, fatal)
    advance(Path(sys.argv[1]), Path(sys.argv[2]), 2, 0.0)
