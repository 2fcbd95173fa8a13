"""Take the answers of a team that calls its LLM itself: one at a time, or as a table."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from sortgate.errors import SortgateError
from sortgate.inputs import Columns
from sortgate.inputs.formats import open_table
from sortgate.inputs.table import cell_text
from sortgate.live.answer import Answer, answer_of
from sortgate.live.home import Home
from sortgate.live.log import requests
from sortgate.live.log.database import Log
from sortgate.live.log.requests import Request
from sortgate.live.log.schema import OPEN
from sortgate.live.teacher import checked


def hand_back(home: Home, log: Log, request_id: int, answer: Any) -> Answer:
    with log.read() as connection:
        row = awaiting(connection, home, request_id)
    text, detail = row.text or "", None
    if row.call in OPEN and row.text is not None:
        reply = replace(checked(answer, home.classes, text), usd=home.settings.teacher.prices.of(0, 0))
        row, detail = requests.settle(log, row.id, reply), reply.detail
    return answer_of(row, str(row.id), text, home.classes.kind, detail)


def awaiting(connection: Connection, home: Home, request_id: int) -> Request:
    row = requests.read_request(connection, request_id)
    if not row.call:
        raise SortgateError(f"Request {request_id} was not for the teacher, so it takes no answer.")
    if row.question != home.question:
        raise SortgateError(f"Request {request_id} was for another teacher, prompt or list of classes.")
    return row


def read_answers(path: Path, kind: str, encoding: str | None = None) -> list[tuple[int, Any]]:
    """Each request's id, and its answer as `check_reply` takes it. The whole table is read, or none."""
    needed = ("request_id", "spans" if kind == "tag" else "label")
    if not path.is_file():
        raise SortgateError(f"{path} is no file. Check the path.")
    columns = Columns(text=needed[0], label=needed[1], sublabel="sublabel", encoding=encoding)
    with open_table(path, replace(columns, optional=frozenset({"sublabel"}))) as table:
        if lacking := [name for name in needed if not table.has(name)]:
            raise SortgateError(f'{path} has no column "{lacking[0]}" (found: {", ".join(table.header)}).')
        answers = []
        for row in (row for row in table.rows if not row.skipped):
            request_id = cell_text(row.cells.get("request_id")).strip()
            if row.problem or not (request_id.isdecimal() and len(request_id) < 19):
                fault = row.problem.detail if row.problem else "Its request_id is no whole number."
                raise SortgateError(f"{path} {row.place}: {fault} Nothing was logged.")
            answers.append((int(request_id), _answer(row.cells, kind)))
    return answers


def _answer(cells: Mapping[str, Any], kind: str) -> Any:
    if kind != "tag":
        return [cell_text(cells.get(name)).strip() for name in ("label", "sublabel")]
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(cells.get("spans", ""))
    return cells.get("spans")
