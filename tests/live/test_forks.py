"""A router that was opened and used before a fork, as under gunicorn --preload or Celery."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

from bundles import make_rows
from lives import configure, deployment, logged, truth
from sortgate import Router
from sortgate.live.export import Export, export
from sortgate.live.status import read_status
from teachers import fake_server

TEXTS = [row.text for row in make_rows(80, 4)]


def test_parent_and_children_all_route_with_coins_of_their_own(served, database, tmp_path):
    if database:
        export(served.log, tmp_path / "log.parquet")
        served.last_log.forget()
        Export(tmp_path / "log.parquet").restore(configure(served.workspace, log=database))
    served.close()
    task = configure(served.workspace, teacher={"model": "m"})
    path = os.pathsep.join([str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
    with fake_server() as server:
        settings = {"PYTHONPATH": path, "OPENAI_BASE_URL": server.url, "no_proxy": "127.0.0.1"}
        settings["OMP_NUM_THREADS"] = "2"  # So that the ONNX session has threads to lose.
        command = [sys.executable, __file__, task.workspace]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert len({report["draw"] for report in reports}) == len(reports) == 3
    rows = {row.id: row for row in logged(task)}
    for report in reports:
        assert {rows[id].source for id in report["ids"]} == {"gate", "teacher"}
    assert len(rows) == read_status(task).requests == deployment(task).last_request


def route_and_report(router, texts):
    draw, answers = router.coin.random(), router.route([*texts, f"Ничего похожего {os.getpid()}"])
    assert [answer.label for answer in answers[:-1]] == [truth(text).split()[0] for text in texts]
    print(json.dumps({"draw": draw, "ids": [answer.request_id for answer in answers]}), flush=True)


def fork_under_load(workspace):
    router, has_forked = Router(workspace), threading.Event()
    router.route([*TEXTS[:2], "Ничего похожего"])

    def keep_busy():
        while not has_forked.is_set():
            router.route(TEXTS[2:3])

    (busy := threading.Thread(target=keep_busy)).start()
    (parent_closed, closing), children = os.pipe(), []
    for start in (20, 40):
        if not (child := os.fork()):
            signal.alarm(240)
            os.close(closing)
            router.route(TEXTS[start : start + 1])
            os.read(parent_closed, 1)  # A child's writes must outlast its parent's connections.
            with router:
                route_and_report(router, TEXTS[start + 1 : start + 20])
            sys.exit()
        children.append(child)
    has_forked.set()
    busy.join()
    with router:
        route_and_report(router, TEXTS[60:])
    os.close(closing)
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0]


if __name__ == "__main__":
    signal.alarm(300)
    fork_under_load(sys.argv[1])
