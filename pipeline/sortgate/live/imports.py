"""Start from past answers: a table of texts and answers, OpenAI's batch files, or an export of a log.

An imported answer trains, and its text is known if this teacher gave it. It is no request of ours: it has no
`budget` and is not `audited`, so it earns no credit, adds to no total, and enters no random sample.
"""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from sortgate import inputs
from sortgate.data.fields import read_cells
from sortgate.errors import SortgateError, plural
from sortgate.inputs.reader import first_table, input_files
from sortgate.inputs.records import Tell, some
from sortgate.live import lifecycle, requests, tables
from sortgate.live.accounting import Input, note_teacher
from sortgate.live.batches import is_batch, read_batches, shared_ends
from sortgate.live.export import Export, is_export
from sortgate.live.requests import Reply, Request
from sortgate.live.settings import FUNCTION, NO_TEACHER
from sortgate.live.store import BundleStore
from sortgate.live.tables import Call
from sortgate.live.task import LiveTask
from sortgate.project.columns import Choices, find_columns, option, text_columns
from sortgate.runtime.columns import NO_COLUMN, columns_named, usual_columns
from sortgate.schema import InvalidAnswerError
from sortgate.text import Document

_OTHER_TEACHER = "imported"
"""The fingerprint of answers that train, and are never served."""
_TEMPLATE_CHARACTERS, _TEMPLATE_TEXTS = 30, 5
_STEP_ROWS = 5000


def import_files(
    task: LiveTask, files: Sequence[Path], given: Choices, encoding: str | None, tell: Tell
) -> str:
    """Add the files' answers to the log in one transaction, and return what to tell the user.

    `given` has the column options. `tell` hears of all that is left out.
    """
    if missing := [file for file in files if not file.exists()]:
        raise SortgateError(f"{missing[0]} does not exist. Check the path.")
    if exports := [file for file in files if file.is_file() and is_export(file)]:
        if len(files) > 1 or any(given.values()):
            raise SortgateError(
                f"{exports[0]} is a log's export. Import it by itself, with no column option."
            )
        with replace(task, may_be_empty=True) as task:
            return _import_export(task, Export(exports[0]), tell)

    past, batches = PastAnswers(task, tell), [f for f in files if f.is_file() and is_batch(f, encoding)]
    if batches:
        _read_batches(past, batches, encoding)
    for file in files:
        if file not in batches:
            _read_table(past, file, given, encoding)
    return past.log()


class PastAnswers:
    """Collects one answer for each text, and the places of all that give none."""

    def __init__(self, task: LiveTask, tell: Tell) -> None:
        self.task, self.tell = task, tell
        self._rows: dict[str, Request] = {}
        self._places: dict[str, str] = {}
        self._left_out: dict[str, list[str]] = defaultdict(list)
        self._repeats = 0
        self._invalid: str | None = None
        """What was wrong with the first invalid answer."""

    def add(self, place: str, document: Document, answer: Any, **fields: Any) -> None:
        """Take an answer as `Reply.parsed` does. `fields` are those of a `Request`."""
        item, task = Input(document), self.task
        if item.fault:
            self.leave_out(place, f"The text is {item.fault}.")
            return
        if not (reply := Reply.parsed(answer, task.schema, item.text)).values:
            self.leave_out(place, "The answer is invalid.")
            self._invalid = self._invalid or reply.detail
            return
        row = Request(
            time=time.time(),
            fingerprint=task.fingerprint,
            teacher=task.settings.teacher.model,
            reasons="imported",
            call=Call.ANSWERED,
            digest=item.digest,
            title=item.title,
            text=item.text,
            answer=json.dumps(reply.values),
        )
        self._keep(item.digest, place, replace(row, **fields))

    def _keep(self, digest: str, place: str, row: Request) -> None:
        """Keep a text's latest answer, or this teacher's over another's."""
        if earlier := self._rows.get(digest):
            stays = self._is_ours(earlier) and not self._is_ours(row)
            if earlier.answer == row.answer:
                self._repeats += 1
            else:
                self.leave_out(place if stays else self._places[digest], "Its text has another answer too.")
            if stays:
                return
        self._rows[digest], self._places[digest] = row, place

    def leave_out(self, place: str, reason: str) -> None:
        self._left_out[reason].append(place)

    def log(self, last_request: int = 0) -> str:
        """Write the answers that the log lacks. An empty log keeps the ids of an export, up to its last."""
        for reason, places in self._left_out.items():
            self.tell(f"Left out {len(places):,} ({reason.rstrip('.')}): {some(places)}.")
        if self._invalid:
            self.tell(f"The first invalid answer: {self._invalid}")
        if not self._rows:
            raise SortgateError("No text has a valid answer, so nothing was imported.")
        with lifecycle.changing(self.task) as (connection, deployment):
            rows, differing = self._new(connection)
            if rows:
                note_teacher(self.task, deployment)
            before = deployment.last_request
            rows.sort(key=lambda row: row.id)
            if before or not last_request:
                rows = [replace(row, id=id, time=time.time()) for id, row in enumerate(rows, before + 1)]
                last_request = before + len(rows)
            for start in range(0, len(rows), _STEP_ROWS):
                connection.execute(tables.requests.insert(), [*map(vars, rows[start : start + _STEP_ROWS])])
            deployment.last_request = last_request
            if deployment.wary_until > before:  # It counts requests, which these are not.
                deployment.wary_until += last_request - before
        return self._report(rows, differing)

    def _new(self, connection: Connection) -> tuple[list[Request], int]:
        """Return the rows to add, and count those to which the log has another answer, which stands."""
        known = requests.find_known(self.task, connection, [*self._rows])
        others = [digest for digest, row in self._rows.items() if not self._is_ours(row)]
        logged = requests.find_among(connection, "digest", others)
        answered = {row.digest for row in logged if row.call == Call.ANSWERED}
        new = [row for digest, row in self._rows.items() if digest not in known and digest not in answered]
        return new, sum(found.answer != self._rows[digest].answer for digest, found in known.items())

    def _is_ours(self, row: Request) -> bool:
        return row.fingerprint == self.task.fingerprint

    def _report(self, added: list[Request], differing: int) -> str:
        said = [f"Imported {plural(len(added), 'answer')}."]
        if there := len(self._rows) - len(added):
            other = f", {differing:,} of them with another answer, which stands" if differing else ""
            said.append(f"The log had {plural(there, 'text')} already{other}.")
        if self._repeats:
            said.append(f"Skipped {plural(self._repeats, 'repeat')} of a text.")
        if left_out := sum(map(len, self._left_out.values())):
            said.append(f"Left out {left_out:,}.")
        if others := sum(not self._is_ours(row) for row in added):
            said.append(f"{others:,} came from another model or prompt, so they train and are never served.")
        if added:
            said.append("They earn no credit in the account. Run `sortgate learn` to train on them.")
        return " ".join(said)


def _read_table(past: PastAnswers, path: Path, given: Choices, encoding: str | None) -> None:
    columns = _columns(past.task, path, given, encoding)
    read = ", ".join(f'{field}="{names[0]}"' for field, names in columns.names().items())
    past.tell(f"Reading {path} as {read}.")
    schema = past.task.schema
    for record in inputs.read(path, columns, past.tell):
        if record.problem and record.problem.fails_run:
            raise SortgateError(f"{record.fault} Nothing was imported.")
        if record.problem or record.left_out:
            past.leave_out(record.where, record.problem.detail if record.problem else record.left_out)
        elif record.fields:
            _add_fields(past, record)
        elif not record.label and record.spans is None:
            past.leave_out(record.where, "It has no answer.")
        else:
            past.add(record.where, Document(record.text, record.title), schema.read(record))


def _add_fields(past: PastAnswers, record: inputs.Record) -> None:
    try:
        answer = read_cells(past.task.schema, record.fields or {})
    except InvalidAnswerError as error:
        past.leave_out(record.where, str(error))
        return
    if answer:
        past.add(record.where, Document(record.text, record.title), answer)
    else:
        past.leave_out(record.where, "It has no answer, or only a part of one.")


def _columns(task: LiveTask, path: Path, given: Choices, encoding: str | None) -> inputs.Columns:
    """Find the text and the title as `route` does, so that it knows them again, and the answer as `init`."""
    choices = {field: None if name == NO_COLUMN else name for field, name in given.items() if name}
    if table := first_table(path, inputs.Columns(text=given.get("text") or "text", encoding=encoding)):
        answer_field = task.schema.columns[0]
        if all(columns_named(table.header, name, f"sortgate_{name}") for name in ("request_id", "reasons")):
            raise SortgateError(
                f"{path} was written by sortgate, so not all its answers are the teacher's. Import the file "
                "that `sortgate log export` writes, or give people's labels to `sortgate labels import`."
            )
        files = input_files(path) if path.is_dir() else [path]
        found = text_columns(files, given, task.training_columns, task.wants_title, encoding, any_header=True)
        if task.schema.named:
            if named := [name for name in ("label", "sublabel", "spans") if given.get(name)]:
                raise SortgateError(
                    f"Each field is read from the column of its name. Leave out {option(named[0])}."
                )
            return found.with_fields(task.schema)
        choices |= {
            "text": found.text,
            "title": found.title if found.title and table.has(found.title) else None,
        }
        choices |= dict.fromkeys(("filename", "group", "split", "id"))
        if (
            answer_field not in choices
            and not table.tool
            and (named := columns_named(table.header, "answer"))
        ):
            if others := usual_columns(table.header, answer_field):
                raise SortgateError(
                    f'The teacher\'s answers could be in "{named[0]}" or "{others[0]}". '
                    f"Choose with {option(answer_field)} NAME."
                )
            choices[answer_field] = named[0]
    if task.schema.named:
        raise SortgateError(f"{path} is no table. Give one with a column of texts, and one for each field.")
    if not any(entry.sublabel for entry in task.schema.entries):
        choices["sublabel"] = None
    layout = find_columns(path, choices, encoding)
    if layout.kind != task.schema.kind or layout.reader != "table":
        raise SortgateError(
            f"{path} has no column of answers for a {task.schema.kind} task. "
            f"Name it with {option(task.schema.columns[0])}."
        )
    return inputs.Columns(**layout.columns.model_dump(), encoding=encoding)


def _read_batches(past: PastAnswers, files: list[Path], encoding: str | None) -> None:
    teacher, texts = past.task.settings.teacher.model, set()
    is_named = teacher != NO_TEACHER and not teacher.startswith(FUNCTION)
    for each in read_batches(files, encoding):
        if each.fault:
            past.leave_out(each.place, each.fault)
            continue
        is_other = is_named and each.model not in ("", teacher)
        fields = {"fingerprint": _OTHER_TEACHER, "teacher": each.model} if is_other else {}
        past.add(each.place, Document(each.text), each.reply, **fields)
        texts.add(each.text)
    if len(texts) >= _TEMPLATE_TEXTS and (shared := shared_ends([*texts])) >= _TEMPLATE_CHARACTERS:
        past.tell(
            f"All the user messages share {shared:,} characters at their ends, which are read as text. "
            "If that is a template, route texts in the same one, or import a table of the bare texts."
        )


def _import_export(task: LiveTask, export: Export, tell: Tell) -> str:
    if (restored := export.restore(task)) is not None:
        _check_bundle(task, tell)
        return (
            f"Restored {plural(restored, 'request')} to {task.log.name}, with the labels, the versions, "
            "the totals and the account."
        )
    past, last_request = PastAnswers(task, tell), 0
    known_since = (export.about.get("deployment") or {}).get("known_since", 0)
    for row in chain.from_iterable(export.requests()):
        last_request = max(last_request, row["id"])
        if row["call"] == Call.ANSWERED and row["text"] is not None:
            fields = {name: row[name] for name in ("id", "time", "fingerprint", "teacher", "truncated")}
            if row["id"] <= known_since:
                fields["fingerprint"] = _OTHER_TEACHER
            document = Document(row["text"], row["title"] or "")
            past.add(f"request {row['id']}", document, json.loads(row["answer"]), **fields)
    if not export.about:
        tell(f"{export.path} has only requests: an older sortgate wrote it, or another program rewrote it.")
    else:
        tell("Labels, versions and the account move only into an empty log of the same task.")
    return past.log(last_request)


def _check_bundle(task: LiveTask, tell: Tell) -> None:
    with task.log.read() as connection:
        version = lifecycle.read_deployment(connection).serving
    try:
        if version:
            BundleStore(task).folder(version.number, version.model, version.location)
    except SortgateError as error:
        tell(str(error))
