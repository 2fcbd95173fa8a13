"""`sortgate log export`, and `log import` of its file."""

from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from bundles import make_rows
from lives import configure, deployment, feed, logged, make_task, put_in_service
from sortgate.live import export, labels, retention
from sortgate.live.labels import Queue

TEXTS = [f"{row.text} {number}" for number, row in enumerate(make_rows(300, seed=5))]
RELEASED_COLUMNS = (
    "request_id time question audit_rate audited trial version accepted confidence guess reasons call title "
    "text teacher answer truncated input_tokens output_tokens usd"
)


@pytest.fixture
def used(cli, bundle, monkeypatch):
    """A task whose log has some of everything, and is exported to log.parquet."""
    monkeypatch.setattr(export, "_STEP_ROWS", 70)
    with make_task(Path.cwd(), audit_rate=0.05) as task:
        put_in_service(task, bundle, TEXTS[:100])
        feed(task, TEXTS[90:250])
        feed(task, TEXTS[250:], teacher=None)
        Path("in.csv").write_text("text\na lease of mine\n")
        cli("route", "in.csv")
        with task.log.write() as connection:
            labels.add(connection, Queue.FIX, 1, {"label": "letter", "sublabel": None})
        retention.blank_rows(task, [2])
        assert cli("log", "export", "log.parquet").code == 0
        yield task


def test_export_has_the_released_columns(used):
    table = pq.read_table("log.parquet")
    assert (table.column_names, len(table)) == (RELEASED_COLUMNS.split(), len(logged(used)))


def test_whole_log_moves_and_work_goes_on(cli, used, database):
    status, before, state = cli("status", "--json").json, logged(used), deployment(used)
    used.close()
    if not database:
        (used.folder / "log.sqlite").unlink()
    moved = configure(Path.cwd(), log=database)
    assert "Restored 311 requests" in cli("log", "import", "log.parquet").out
    assert "Imported 0 answers" in cli("log", "import", "log.parquet").out
    assert flattened(cli("status", "--json").json) == pytest.approx(flattened(status))
    assert deployment(moved) == state
    assert [replace(row, time=0) for row in logged(moved)] == [replace(row, time=0) for row in before]
    assert [row.time for row in logged(moved)] == pytest.approx([row.time for row in before], abs=0.002)

    assert cli("route", "in.csv").decisions[0]["request_id"] == 311
    [corrected] = feed(moved, TEXTS[:1])
    assert (corrected.request_id, corrected.reasons) == (312, ("corrected",))
    assert cli("stop").code == 0
    with moved.log.write() as connection:
        labels.add(connection, Queue.FIX, 3, None)
    moved.close()


def flattened(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, each in items for name, leaf in flattened(each, f"{path}/{key}").items()}


def test_export_is_of_one_moment(cli, database, monkeypatch):
    with make_task(Path.cwd(), log=database) as task:
        feed(task, ["a", "b"])
        steps = export._steps
        monkeypatch.setattr(export, "_steps", lambda read: feed(configure(Path.cwd()), ["c"]) and steps(read))
        assert export.export(task.log, Path("log.parquet")) == 2
        assert len(logged(task)) == 3


def elsewhere(monkeypatch, **settings):
    Path("other").mkdir()
    monkeypatch.chdir("other")
    return make_task(Path.cwd(), audit_rate=0.001, **settings)


def test_export_without_metadata_gives_its_answers_under_their_ids(cli, used, monkeypatch):
    pq.write_table(pq.read_table("log.parquet").replace_schema_metadata(), "released.parquet")
    task = elsewhere(monkeypatch)
    assert "only requests" in cli("log", "import", "../released.parquet").err
    answered = [(row.id, row.text, row.answer) for row in logged(used) if row.call == "answered"]
    assert [(row.id, row.text, row.answer) for row in logged(task)] == answered
    [known] = feed(task, [TEXTS[5]])
    assert (known.request_id, known.reasons, deployment(task).account(0.05).answers) == (312, ("cached",), 0)


def test_log_in_use_takes_only_the_answers_and_serves_none_of_another_prompt(cli, used, monkeypatch):
    task = elsewhere(monkeypatch, teacher={"revision": 2})
    feed(task, ["first"])
    assert "came from another model or prompt" in cli("log", "import", "../log.parquet").out
    assert TEXTS[5] in {row.text for row in logged(task)}
    assert feed(task, [TEXTS[5]], teacher=None)[0].ask_teacher
    assert (deployment(task).serving, deployment(task).account(0.05).answers) == (None, 1)


def test_damaged_export_restores_nothing(cli, used, monkeypatch):
    content, group = bytearray(Path("log.parquet").read_bytes()), pq.read_metadata("log.parquet").row_group(3)
    start = group.column(0).data_page_offset
    content[start : start + 200] = bytes(200)
    Path("log.parquet").write_bytes(content)
    task = elsewhere(monkeypatch)
    assert "cannot be read" in cli("log", "import", "../log.parquet").err
    assert (logged(task), deployment(task).serving) == ([], None)
