"""The log's tables, and the migrations that bring an older log up to them."""

import time
from collections.abc import Callable
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    func,
    select,
)


class Call(StrEnum):
    """What came of asking the teacher."""

    PENDING = "pending"
    FAILED = "failed"
    CAPPED = "capped"
    ANSWERED = "answered"
    CACHED = "cached"
    INVALID = "invalid"
    REFUSED = "refused"
    CORRECTED = "corrected"
    FORGOTTEN = "forgotten"


OPEN = (Call.PENDING, Call.FAILED, Call.CAPPED)
"""These may still be answered."""

_ID = BigInteger().with_variant(Integer, "sqlite")  # Where only INTEGER is the row's own number.
_JSON = JSON(none_as_null=True)
metadata = MetaData()

about = Table(
    "sortgate_log",
    metadata,
    Column("schema_version", Integer, nullable=False),
    Column("task", Text, nullable=False),
    Column("last_request", BigInteger, nullable=False),
    Column("deployment", _JSON),  # The fields of `lifecycle.Deployment`.
)

requests = Table(
    "sortgate_requests",
    metadata,
    Column("id", _ID, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("key", Text),  # A digest of the input's place and text, by which `route` resumes.
    Column("question", Text, key="fingerprint", nullable=False),  # The teacher's.
    Column("audit_rate", Double, nullable=False),  # The chance that it had of going to the teacher.
    Column("audited", Boolean, nullable=False),  # Whether it did.
    Column("trial", Integer),  # Only in rows from before the account.
    Column("version", Integer),
    Column("accepted", Boolean, nullable=False),  # Whether the model was allowed to answer.
    Column("confidence", Double),
    Column("guess", Text),
    Column("reasons", Text, nullable=False),
    # From here to `rejections`, all is null unless the input was for the teacher.
    Column("call", Text),
    Column("digest", Text),
    Column("title", Text),
    Column("text", Text),
    Column("teacher", Text),
    Column("answer", Text),
    Column("truncated", Boolean),
    Column("input_tokens", Integer),
    Column("output_tokens", Integer),
    Column("usd", Double),
    Column("retry_at", Double),  # Set while an audit of the gate has no answer.
    Column("rejections", Integer),
    Column("rivals", Text),  # The chances of the next likeliest classes.
    Column("budget", Double),  # That of the account which its answer credits. Null for a known text.
    Column("charged", Boolean),  # Whether that account counts it as a disagreement until the teacher agrees.
    Column("weight", Double),  # How many of the gate's answers it stands for, if it is audited.
    Column("monitor", Text),  # The name of the monitor that reads it.
)
for _name in ("key", "trial", "call", "retry_at"):
    _set = requests.c[_name].is_not(None)
    Index(f"sortgate_requests_{_name}", requests.c[_name], sqlite_where=_set, postgresql_where=_set)
_set = requests.c.digest.is_not(None)
_BY_TEXT = Index(
    "sortgate_requests_text", requests.c.digest, requests.c.call, sqlite_where=_set, postgresql_where=_set
)

totals = Table(
    "sortgate_totals",
    metadata,
    Column("day", Integer, primary_key=True),  # Since 1970, in UTC.
    Column("version", Integer, primary_key=True),  # 0: there was no gate.
    Column("name", Text, primary_key=True),
    Column("value", Double, nullable=False),
)

versions = Table(
    "sortgate_versions",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("state", Text, nullable=False),
    Column("question", Text, key="fingerprint", nullable=False),
    Column("model", Text, nullable=False),
    Column("location", Text),
    Column("last_request", BigInteger, nullable=False),
    Column("last_label", BigInteger, nullable=False),
    Column("trained_rows", Integer, nullable=False),
    Column("certificate", _JSON),
    Column("tag", Text),
)

events = Table(
    "sortgate_events",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("time", Double, nullable=False),
    Column("request", BigInteger, nullable=False),
    Column("version", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("note", Text, nullable=False),
)

labels = Table(
    "sortgate_labels",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("time", Double, nullable=False),
    Column("request", BigInteger, nullable=False, index=True),
    Column("queue", Text, nullable=False),  # "check" measures, and "fix" trains.
    Column("answer", Text),  # Null: skipped.
    Column("withdrawn", Boolean, nullable=False),
)

plans = Table(
    "sortgate_plans",
    metadata,
    Column("name", Text, primary_key=True),  # A digest of a table's texts, the teacher and the budget.
    Column("time", Double, nullable=False),
    Column("plan", _JSON, nullable=False),  # The guesses and coins that certify it, and no text.
)

leases = Table(
    "sortgate_leases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("machine", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("until", Double, nullable=False),
    Column("facts", _JSON, nullable=False),  # What the holder says of itself.
)

PRIVATE = (requests.c.title, requests.c.text, requests.c.guess, requests.c.answer, labels.c.answer)
"""The columns that may hold words of an input."""


def create(connection: Connection, task: str) -> None:
    metadata.create_all(connection)
    _sample_no_texts(connection)
    connection.execute(
        about.insert(), {"schema_version": len(MIGRATIONS) + 1, "task": task, "last_request": 0}
    )


def _sample_no_texts(connection: Connection) -> None:
    """Keep PostgreSQL from copying inputs into its statistics."""
    if connection.dialect.name == "postgresql":
        for column in PRIVATE:
            connection.exec_driver_sql(
                f"ALTER TABLE {column.table.name} ALTER {column.name} SET STATISTICS 0"
            )


def _add_the_account(connection: Connection) -> None:
    """Keep what was in service, abandon a trial that is under way, and open the account with no credit."""
    added = [requests.c[name] for name in ("rivals", "budget", "charged", "weight", "monitor")]
    for column in (about.c.deployment, *added):
        kind = column.type.compile(connection.dialect)
        connection.exec_driver_sql(f"ALTER TABLE {column.table.name} ADD COLUMN {column.name} {kind}")
    connection.exec_driver_sql("DROP INDEX sortgate_requests_digest")
    _BY_TEXT.create(connection)
    plans.create(connection)

    history = connection.execute(select(events).order_by(events.c.id)).all()
    last = connection.scalar(select(about.c.last_request))
    for number in connection.scalars(select(versions.c.number).where(versions.c.state == "on_trial")).all():
        connection.execute(versions.update().where(versions.c.number == number).values(state="abandoned"))
        event = {"version": number, "state": "abandoned", "note": "The account has replaced trials."}
        connection.execute(events.insert(), event | {"time": time.time(), "request": last})

    turns = [event.state for event in history if event.state in ("serving", "stopped", "alarm")]
    firsts = select(requests.c.fingerprint, func.min(requests.c.id)).group_by(requests.c.fingerprint)
    deployment: dict[str, Any] = {
        "last_served": next((event.version for event in reversed(history) if event.state == "serving"), 0),
        "stopped": turns[-1:] == ["stopped"],
        "alarm": turns[-1:] == ["alarm"],
        "teachers": {fingerprint: first - 1 for fingerprint, first in connection.execute(firsts)},
        "monitors": {},
    }
    for alarm in (event for event in history if event.state == "alarm"):
        known = max(event.version for event in history if event.id <= alarm.id)
        deployment |= {"alarmed_up_to": known, "alarm_at": alarm.request, "known_since": alarm.request}
    query = select(versions, Column("monitor", _JSON)).order_by(versions.c.number)
    for version in connection.execute(query):
        if version.state == "alarm":
            deployment["changed_at"] = version.monitor["calm_at"]
        elif version.state == "serving":
            deployment["accepted_share"] = version.monitor["share"]
            kept = {name: version.monitor[name] for name in ("budget", "audits", "disagreements", "calm_at")}
            deployment["monitors"][f"version {version.number} of {version.fingerprint}"] = kept
    connection.execute(about.update().values(deployment=deployment))
    for name in ("plan", "trial_audits", "monitor"):
        connection.exec_driver_sql(f"ALTER TABLE {versions.name} DROP COLUMN {name}")


def _add_leases(connection: Connection) -> None:
    leases.create(connection)
    _sample_no_texts(connection)


MIGRATIONS: list[Callable[[Connection], None]] = [_add_the_account, _add_leases]
"""The first takes a log from version 1 to 2. All run in one transaction."""
