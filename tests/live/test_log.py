import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from sortgate.live.log.database import Log, LogError
from sqlalchemy import event

from lives import configure, logged, make_home, status_of, truth
from sortgate import Router
from sortgate.live.log import schema, upkeep

FIRST_SCHEMA = Path(__file__).parent.parent / "released" / "log-1.sql"


def route(home, *texts):
    with Router(home.workspace, teacher=truth) as router:
        return router.route(texts)


def layout(path):
    with closing(sqlite3.connect(path)) as connection:
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master ORDER BY name")]
        return {name: connection.execute(f"PRAGMA table_info({name})").fetchall() for name in tables}


def test_log_of_the_first_schema_opens_whole_and_ends_up_like_a_new_one(tmp_path):
    old, new = make_home(tmp_path / "old"), make_home(tmp_path / "new")
    with closing(sqlite3.connect(old.folder / "log.sqlite")) as connection:
        connection.executescript(FIRST_SCHEMA.read_text())
    status = status_of(old)
    assert (status.requests, status.versions[0].state) == (len(logged(old)), "on_trial")
    assert [row.labelling.name for row in logged(old)] == ["invoice", "contract / lease"]
    new.open_log().close()
    assert layout(old.folder / "log.sqlite") == layout(new.folder / "log.sqlite")


def test_migration_runs_once_and_whole_or_not_at_all(tmp_path, database, monkeypatch):
    def add(connection):
        connection.exec_driver_sql("ALTER TABLE sortgate_requests ADD COLUMN more TEXT")

    route(home := make_home(tmp_path, log=database), "an invoice")
    monkeypatch.setattr(schema, "MIGRATIONS", [add, add])
    with pytest.raises(LogError, match="more"):
        home.open_log()
    monkeypatch.setattr(schema, "MIGRATIONS", [add])
    assert logged(home) == logged(home) != []
    monkeypatch.setattr(schema, "MIGRATIONS", [])
    with pytest.raises(LogError, match=r"schema version 2.*Upgrade"):
        home.open_log()


def test_log_of_another_task_is_refused(tmp_path):
    Log(tmp_path / "log.sqlite", "one").close()
    with pytest.raises(LogError, match='belongs to the task "one"'):
        Log(tmp_path / "log.sqlite", "two")


def test_forgetting_erases_every_copy_and_keeps_the_counts(tmp_path, database):
    home = make_home(tmp_path, log=database)
    first, *_ = route(home, "invoice of Zebulon", "a letter", "invoice of Zebulon")
    with closing(home.open_log()) as log:
        assert upkeep.forget(log, [first.request_id]) == 2
        assert not any(b"Zebulon" in file.read_bytes() for file in home.folder.iterdir())
    assert [row.text for row in logged(home)] == [None, "a letter", None]
    assert status_of(home).answered["teacher"] == 3


def test_old_rows_are_deleted_and_the_rest_exported(tmp_path, database, monkeypatch):
    home, last_week = make_home(tmp_path, log=database), time.time() - 7 * 86_400
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: last_week)
        route(home, "old")
    route(configure(tmp_path, keep_days=3), "new \0 \ud800")
    with closing(home.open_log()) as log:
        upkeep.export(log, tmp_path / "log.parquet")
    [row] = pq.read_table(tmp_path / "log.parquet").to_pylist()
    assert (row["request_id"], row["text"], row["audit_rate"]) == (2, "new \ufffd \ufffd", 1)
    assert status_of(home).requests == 2


def test_full_disk_answers_nothing_and_pays_for_nothing_that_it_cannot_log(tmp_path):
    home, seen = make_home(tmp_path), []
    with Router(tmp_path, teacher=lambda text: seen.append(text) or "letter") as router:
        engine = router._dispatcher.log._engine
        event.listen(engine, "checkout", full := lambda db, *_: db.execute("PRAGMA max_page_count = 1"))
        with pytest.raises(LogError, match=r"cannot be written: database or disk is full"):
            router.route(["x" * 100_000, "a"])
        assert not seen
        event.remove(engine, "checkout", full)
        engine.dispose()
        assert router.route(["b"])[0].request_id == 1
    assert status_of(home).requests == len(logged(home)) == 1


def test_unreachable_log_is_named_without_its_password(tmp_path, postgresql):
    address = postgresql.replace("postgres@", "postgres:hunter2@") + "_gone"
    make_home(tmp_path, log=address)
    with pytest.raises(LogError, match="_gone cannot be read") as error:
        Router(tmp_path)
    assert "hunter2" not in str(error.value)
