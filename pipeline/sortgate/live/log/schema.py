"""The log's tables. A change to them needs a migration, which raises `VERSION`."""

from collections.abc import Callable
from enum import StrEnum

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
)

MIGRATIONS: list[Callable[[Connection], None]] = []
"""The first takes a log from version 1 to 2. All run in one transaction."""


class Call(StrEnum):
    """What came of asking the teacher."""

    PENDING = "pending"
    FAILED = "failed"
    CAPPED = "capped"
    ANSWERED = "answered"
    CACHED = "cached"
    INVALID = "invalid"
    REFUSED = "refused"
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
)

requests = Table(
    "sortgate_requests",
    metadata,
    Column("id", _ID, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("key", Text),  # A digest of the input's place and text, by which `route` resumes.
    Column("question", Text, nullable=False),
    Column("audit_rate", Double, nullable=False),
    Column("audited", Boolean, nullable=False),
    Column("trial", Integer),
    Column("version", Integer),
    Column("accepted", Boolean, nullable=False),
    Column("confidence", Double),
    Column("guess", Text),
    Column("reasons", Text, nullable=False),
    # The rest is null unless the input was for the teacher.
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
    Column("retry_at", Double),  # Set while an audit that judges has no answer.
    Column("rejections", Integer),
)
for _name in ("key", "trial", "call", "digest", "retry_at"):
    _set = requests.c[_name].is_not(None)
    Index(f"sortgate_requests_{_name}", requests.c[_name], sqlite_where=_set, postgresql_where=_set)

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
    Column("question", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("location", Text),
    Column("last_request", BigInteger, nullable=False),
    Column("last_label", BigInteger, nullable=False),
    Column("trained_rows", Integer, nullable=False),
    Column("plan", _JSON),
    Column("trial_audits", Integer, nullable=False),
    Column("certificate", _JSON),
    Column("monitor", _JSON),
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
