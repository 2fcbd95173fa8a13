import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import psycopg
import pyarrow.parquet as pq
import pytest
from sqlalchemy import event, make_url

from lives import Coin, configure, deployment, logged, make_task, truth
from sortgate import Router
from sortgate.live import labels, tables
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


@pytest.mark.parametrize("password", ["hunter2", "p@hunter2", "p@ss/hunter2@?#"])
def test_password_may_hold_an_at_sign_and_is_never_shown(tmp_path, postgresql, password):
    address = postgresql.replace("postgres@", f"postgres:{password}@")
    assert route(make_task(tmp_path, log=f"{address}?application_name=a@b"), "a letter")
    with pytest.raises(LogError, match="_gone cannot be read") as error:
        Router(configure(tmp_path, log=f"{address}_gone"))
    assert "hunter2" not in str(error.value)


def route_side_by_side(tmp_path, url):
    """Two routers, with two threads each, route often enough for psycopg to want prepared statements."""
    task = make_task(tmp_path, log=url)
    with (
        Router(tmp_path, teacher=truth) as one,
        Router(tmp_path, teacher=truth) as other,
        ThreadPoolExecutor(4) as pool,
    ):
        answers = [*pool.map(lambda n: (one, other)[n % 2].route([f"letter {n}"])[0], range(24))]
    assert sorted(answer.request_id for answer in answers) == [*range(1, 25)]
    assert read_status(task).answered["teacher"] == deployment(task).account(0.05).answers == 24


def test_default_of_repeatable_read_changes_nothing(tmp_path, postgresql):
    with psycopg.connect(postgresql, autocommit=True) as admin:
        admin.execute(
            f"ALTER DATABASE {admin.info.dbname} SET default_transaction_isolation = 'repeatable read'"
        )
    route_side_by_side(tmp_path, postgresql)


def test_pgbouncer_may_swap_the_session_between_transactions(tmp_path, postgresql):
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("pgbouncer is not installed.")
    url = make_url(postgresql)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={url.host} port={url.port} user={url.username}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\nlog_connections = 0\n"
    )
    command = [program, *(["--user", "nobody"] if os.getuid() == 0 else []), tmp_path / "pgbouncer.ini"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as pooler:
        try:
            assert any("process up" in line for line in pooler.stderr)
            route_side_by_side(tmp_path, url.set(port=port).render_as_string(hide_password=False))
        finally:
            pooler.terminate()


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_database_holds_any_text_or_is_refused_for_its_encoding(tmp_path, postgresql, encoding):
    with psycopg.connect(os.environ["SORTGATE_TEST_POSTGRESQL"], autocommit=True) as admin:
        name = make_url(postgresql).database
        admin.execute(f"DROP DATABASE {name}")
        admin.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    task = make_task(tmp_path, log=postgresql)
    if encoding == "LATIN1":
        with pytest.raises(LogError, match=r"encoding LATIN1.*createdb --encoding UTF8"):
            Router(task)
    else:
        route(task, "счёт 請求書")
        assert [row.text for row in logged(task)] == ["счёт 請求書"]


@pytest.mark.parametrize("in_a_batch", [False, True])
def test_paused_writer_is_disconnected_and_the_others_go_on(tmp_path, postgresql, monkeypatch, in_a_batch):
    monkeypatch.setattr("sortgate.live.log.STALLED_SECONDS", 0.5)
    paused = make_task(tmp_path, log=postgresql)

    def pause_while_another_routes():
        with paused.log.write(routine=True) as connection:
            driver = connection.connection.driver_connection
            with driver.pipeline() if in_a_batch else nullcontext():
                driver.execute("UPDATE sortgate_log SET last_request = 100 RETURNING 1").fetchall()
                answers.extend(route(paused, "a letter"))

    answers = []
    with pytest.raises((LogError, psycopg.Error)):
        pause_while_another_routes()
    assert [(answer.request_id, answer.source) for answer in answers] == [(1, "teacher")]
    assert deployment(paused).last_request == 1


def test_sqlite_is_flushed_for_audits_paid_answers_and_labels_alone(served, easy, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda _: flushed.append([row.call for row in logged(served)[120:]]))
    with Router(served) as router:
        router.coin = Coin()
        assert router.route(easy[:1])[0].source == "gate"
        router.coin.audits = True
        [audit] = router.route(easy[:1])
        router.hand_back(audit.request_id, "letter")
        assert flushed == [[None, "pending"], [None, "answered"]]
        with served.log.write() as connection:
            labels.add(connection, labels.Queue.FIX, audit.request_id, None)
        assert len(flushed) == 3


def test_postgresql_flushes_paid_answers_though_its_default_is_not_to(tmp_path, postgresql):
    task, settings = make_task(tmp_path, log=f"{postgresql}?options=-csynchronous_commit%3Doff"), []
    with Router(task) as router:
        show = "SHOW synchronous_commit"
        event.listen(
            router.log._engine, "commit", lambda db: settings.append(db.exec_driver_sql(show).scalar())
        )
        router.route([""])
        router.hand_back(router.route(["a letter"])[0].request_id, "letter")
        assert settings[:3] == ["off", "on", "on"]


def test_log_and_its_side_files_are_the_owners_alone(tmp_path):
    def modes():
        with Router(tmp_path, teacher=truth) as router:
            router.route(["a letter"])
            return [file.stat().st_mode & 0o777 for file in router.task.folder.glob("log.sqlite*")]

    task = make_task(tmp_path)
    assert modes() == [0o600] * 3
    (task.folder / "log.sqlite").chmod(0o644)
    assert modes() == [0o600] * 3


@pytest.mark.parametrize("is_replaced", [False, True])
def test_running_router_notices_that_its_file_is_gone(tmp_path, is_replaced):
    with Router(task := make_task(tmp_path), teacher=truth) as router:
        router.route(["a letter"])
        for file in task.folder.glob("log.sqlite*"):
            file.unlink()
        if is_replaced:
            Log(task.folder / "log.sqlite", "t").close()
        with pytest.raises(LogError, match="deleted or replaced"):
            router.route(["an invoice"])
        router.close(finish=False)
    assert (task.folder / "log.sqlite").exists() == is_replaced


def test_running_router_notices_that_its_database_was_made_anew(tmp_path, postgresql):
    with Router(make_task(tmp_path, log=postgresql), teacher=truth) as router:
        router.route(["a letter"])
        with psycopg.connect(postgresql) as admin:
            admin.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        Log(postgresql, "t").close()
        for use in (router.log.check, lambda: router.route(["an invoice"])):
            with pytest.raises(LogError, match="ends at request 0, though it held 1"):
                use()
