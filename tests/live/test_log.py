import time

import pyarrow.parquet as pq
import pytest
from sqlalchemy import event

from lives import configure, deployment, logged, make_task, truth
from sortgate import Router
from sortgate.live import retention, tables
from sortgate.live.export import export
from sortgate.live.log import Log, LogError
from sortgate.live.status import read_status


def route(task, *texts):
    with Router(task.workspace, teacher=truth) as router:
        return router.route(texts)


def test_migration_runs_once_and_whole_or_not_at_all(tmp_path, database, monkeypatch):
    def add(connection):
        connection.exec_driver_sql("ALTER TABLE sortgate_requests ADD COLUMN more TEXT")

    def rows_after(*migrations):
        monkeypatch.setattr(tables, "MIGRATIONS", [*released, *migrations])
        with configure(tmp_path) as task:
            return logged(task)

    route(make_task(tmp_path, log=database), "an invoice")
    released = tables.MIGRATIONS
    with pytest.raises(LogError, match="more"):
        rows_after(add, add)
    assert rows_after(add) == rows_after(add) != []
    with pytest.raises(LogError, match=rf"schema version {len(released) + 2}.*Upgrade"):
        rows_after()


def test_log_of_another_task_is_refused(tmp_path):
    Log(tmp_path / "log.sqlite", "one").close()
    with pytest.raises(LogError, match='belongs to the task "one"'):
        Log(tmp_path / "log.sqlite", "two")


def test_forgetting_erases_every_copy_and_keeps_the_counts(tmp_path, database):
    task = make_task(tmp_path, log=database)
    first, *_ = route(task, "invoice of Zebulon", "a letter", "invoice of Zebulon")
    assert retention.forget(task, [first.request_id]) == 2
    assert not any(b"Zebulon" in file.read_bytes() for file in task.folder.iterdir())
    assert [row.text for row in logged(task)] == [None, "a letter", None]
    assert read_status(task).answered["teacher"] == 3


def test_old_rows_are_deleted_and_the_rest_exported(tmp_path, database, monkeypatch):
    task, last_week = make_task(tmp_path, log=database), time.time() - 7 * 86_400
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: last_week)
        route(task, "old")
    route(configure(tmp_path, keep_days=3), "new \0 \ud800")
    export(task.log, tmp_path / "log.parquet")
    [row] = pq.read_table(tmp_path / "log.parquet").to_pylist()
    assert (row["request_id"], row["text"], row["audit_rate"]) == (2, "new \ufffd \ufffd", 1)
    assert read_status(task).requests == deployment(task).account(0.05).answers == 2


def test_full_disk_answers_nothing_and_pays_for_nothing_that_it_cannot_log(tmp_path):
    task, seen = make_task(tmp_path), []
    with Router(tmp_path, teacher=lambda text: seen.append(text) or "letter") as router:
        engine = router.log._engine
        event.listen(engine, "checkout", full := lambda db, *_: db.execute("PRAGMA max_page_count = 1"))
        with pytest.raises(LogError, match=r"cannot be written: database or disk is full"):
            router.route(["x" * 100_000, "a"])
        assert not seen
        event.remove(engine, "checkout", full)
        engine.dispose()
        assert router.route(["b"])[0].request_id == 1
    assert read_status(task).requests == len(logged(task)) == 1


def test_unreachable_log_is_named_without_its_password(tmp_path, postgresql):
    address = postgresql.replace("postgres@", "postgres:hunter2@") + "_gone"
    make_task(tmp_path, log=address)
    with pytest.raises(LogError, match="_gone cannot be read") as error:
        Router(tmp_path)
    assert "hunter2" not in str(error.value)
