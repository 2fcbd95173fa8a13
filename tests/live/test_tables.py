"""A log that the first release wrote is brought up to today's tables, on SQLite and on PostgreSQL."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import MetaData, create_engine, event, inspect, make_url

from lives import feed, logged, make_task
from sortgate.errors import SortgateError
from sortgate.live import lifecycle
from sortgate.live.status import read_status
from sortgate.runtime.bundle import CERTIFICATE, model_digest
from sortgate.runtime.files import read_json

FIRST_SCHEMA = Path(__file__).parent.parent / "released" / "log-1.sql"
MONITOR = {"budget": 0.05, "usual_share": 0.9, "share": 0.9, "bets": [0] * 5, "wary_audits": 0}
MONITOR |= {"audits": 9, "disagreements": 0, "calm_at": 1}


@pytest.fixture
def released(tmp_path, bundle, database):
    """Make a task with that log, whose one version has gone from its trial through these states."""

    def released(*states):
        task = make_task(tmp_path / "old", log=database)
        shutil.copytree(bundle, task.folder / "versions/1")
        certificate = read_json(bundle / CERTIFICATE)
        certificate["trial"] = {"number": 1, "alpha": 0.01, "teacher": "none"}
        with closing(sqlite3.connect(task.folder / "log.sqlite")) as log, log:
            log.executescript(FIRST_SCHEMA.read_text())
            for state in states:
                fields = state, model_digest(bundle), json.dumps(certificate), json.dumps(MONITOR)
                log.execute("UPDATE sortgate_versions SET state=?, model=?, certificate=?, monitor=?", fields)
                log.execute("INSERT INTO sortgate_events VALUES (NULL, 0, 2, 1, ?, '')", [state])
        if database:
            copy_to_postgresql(task.folder / "log.sqlite", database)
        return task

    return released


def copy_to_postgresql(file, url):
    source, metadata = create_engine(f"sqlite:///{file}"), MetaData()
    target = create_engine(make_url(url).set(drivername="postgresql+psycopg"))
    event.listen(
        metadata, "column_reflect", lambda _, __, about: about.update(type=about["type"].as_generic())
    )
    metadata.reflect(source)
    metadata.create_all(target)
    with source.connect() as reading, target.begin() as writing:
        for table in metadata.sorted_tables:
            for row in reading.execute(table.select()).mappings():
                numbered = table.name == "sortgate_events"
                writing.execute(table.insert(), {k: v for k, v in row.items() if k != "id" or not numbered})
    source.dispose()
    target.dispose()


def layout(task):
    with task.log.read() as connection:
        found = inspect(connection)
        return {
            name: ([c["name"] for c in found.get_columns(name)], {i["name"] for i in found.get_indexes(name)})
            for name in found.get_table_names()
        }


def test_it_opens_whole_with_its_trial_abandoned_and_ends_up_like_a_new_one(released, tmp_path):
    status = read_status(task := released())
    assert (status.requests, status.versions[0].state, status.account.answers) == (2, "abandoned", 0)
    assert [task.schema.show(row.answered, "") for row in logged(task)] == ["invoice", "contract / lease"]
    assert layout(task) == layout(make_task(tmp_path / "new"))
    [answer] = feed(task, ["an invoice"], teacher=None)
    assert (answer.request_id, answer.label, answer.reasons) == (3, "invoice", ("cached",))


def test_gate_that_passed_a_trial_serves_on_until_its_account_is_solvent(released, easy):
    task = released("serving")
    assert sum(answer.source == "gate" for answer in feed(task, easy[:100])) > 90
    assert read_status(task).basis == "trial"
    feed(task, [f"Ничего похожего модель не видела {number}" for number in range(700)])
    status = read_status(task)
    assert (status.basis, status.account.solvent, status.version) == ("account", True, 1)


def test_stopped_gate_stays_stopped_and_can_be_put_back(released):
    task = released("serving", "stopped")
    assert read_status(task).state == "gate_stopped"
    assert lifecycle.roll_back(task).number == 1


def test_alarm_stands(released):
    task = released("serving", "alarm")
    assert read_status(task).alarm
    with pytest.raises(SortgateError, match="before the last alarm"):
        lifecycle.roll_back(task)
