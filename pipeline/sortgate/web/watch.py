"""The routes. Pages are rendered here; the script only posts what a person chose, and fetches the next.

What a queue's page shows: one request, and in the spot check nothing that a model said of it.
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache, partial
from importlib import resources
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, FastAPI, Path, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from sqlalchemy import Connection

from sortgate.errors import SortgateError
from sortgate.live import fixes, labels, lifecycle
from sortgate.live.labels import GivenLabel, Queue
from sortgate.live.requests import Request as LoggedRequest
from sortgate.live.requests import read_request
from sortgate.live.spot_check import Sampler
from sortgate.live.status import dollars
from sortgate.live.task import CLASSES, PROMPT, SETTINGS, LiveTask, open_task
from sortgate.runtime.certificate import percent
from sortgate.schema import Values
from sortgate.text import split_words
from sortgate.web.access import guard
from sortgate.web.overview import read_overview

_FILES = {
    "report.css": ("sortgate.report", "templates", "text/css"),
    "watch.css": ("sortgate.web", "static", "text/css"),
    "icon.svg": ("sortgate.web", "static", "image/svg+xml"),
} | dict.fromkeys(
    ("page.js", "overview.js", "desk.js", "spans.js"), ("sortgate.web", "static", "text/javascript")
)
_MAX_ID = 2**63 - 1


def create_app(task: LiveTask, token: str) -> FastAPI:
    router, templates, sampler_of = APIRouter(prefix=f"/{token}"), _templates(), lru_cache(1)(Sampler)
    log = task.log
    opened = lru_cache(1)(lambda _: open_task(task.workspace, task.name))
    with log.read() as connection:
        sampler_of(task.fingerprint).pool(connection, ())  # The one pass over every row, before anyone waits.

    def current() -> LiveTask:
        """The classes and the teacher may be edited while the page is open."""
        paths = (task.folder / name for name in (SETTINGS, CLASSES, PROMPT))
        return opened(tuple(path.is_file() and path.stat().st_mtime_ns for path in paths))

    def render(name: str, context: dict[str, Any]) -> HTMLResponse:
        return HTMLResponse(templates.get_template(f"{name}.html.jinja").render(context, task=task.name))

    @router.get("/")
    def overview() -> HTMLResponse:
        now = current()
        return render("overview", read_overview(now, sampler_of(now.fingerprint)))

    @router.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in _FILES:
            return PlainTextResponse("There is no such file.", 404)
        package, folder, media_type = _FILES[name]
        return Response(resources.files(package).joinpath(folder, name).read_bytes(), media_type=media_type)

    @router.get("/{queue}")
    def desk(queue: Queue, undone: Annotated[int, Query(ge=0, le=_MAX_ID)] = 0) -> HTMLResponse:
        now = current()
        with log.read() as connection:
            return render("desk", read_desk(connection, now, sampler_of(now.fingerprint), queue, undone))

    @router.post("/{queue}/label/{request_id}", status_code=204)
    def label(queue: Queue, request_id: int, answer: Annotated[str | list[Any], Body(embed=True)]) -> None:
        save(queue, request_id, answer)

    @router.post("/{queue}/skip/{request_id}", status_code=204)
    def skip(queue: Queue, request_id: int) -> None:
        save(queue, request_id, None)

    def save(queue: Queue, request_id: int, answer: Any) -> None:
        now = current()
        with log.write() as connection:
            labels.add(connection, queue, request_id, labels.validate(connection, now, request_id, answer))

    @router.post("/{queue}/undo/{label_id}", status_code=204)
    def undo(queue: Queue, label_id: Annotated[int, Path(ge=1, le=_MAX_ID)]) -> None:
        with log.write() as connection:
            labels.withdraw(connection, queue, label_id)

    @router.post("/versions/{number}/{action}", response_class=PlainTextResponse)
    def act(number: int, action: Literal["approve", "stop", "rollback"]) -> str:
        return _act(current(), number, action)

    app = FastAPI(openapi_url=None)
    app.include_router(router)
    app.middleware("http")(partial(guard, token))
    app.exception_handler(SortgateError)(_explain)
    return app


def _act(task: LiveTask, number: int, action: str) -> str:
    """Act only on the version that the person saw when they confirmed."""
    if action == "stop":
        lifecycle.stop(task, number)
        return f"Stopped version {number}. Everything goes to the teacher."
    change = lifecycle.approve if action == "approve" else lifecycle.roll_back
    return f"Version {change(task, number).number} is in service."


def _explain(_: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 409)


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("sortgate.web"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {
        "number": "{:,}".format,
        "share": lambda share: "–" if share is None else f"{share:.1%}",
        "percent": percent,
        "dollars": dollars,
        "moment": lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}",
        "commands": lambda text: Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text)))),
    }
    return templates


_MOST_MARKED_CHARACTERS = 200_000
"""A longer text has more words than a browser can make clickable."""


def read_desk(
    connection: Connection, task: LiveTask, sampler: Sampler, queue: Queue, undone: int
) -> dict[str, Any]:
    """`undone` is a label that was just withdrawn, whose request comes first again; or 0."""
    given, checks = labels.standing(connection, queue), labels.standing(connection, Queue.CHECK)
    pool = sampler.pool(connection, checks)
    if queue is Queue.CHECK:
        doubts: dict[int, str | None] = dict.fromkeys(pool.upcoming(given))
    else:
        doubts = {each.request: each.doubt for each in fixes.suspects(connection, task, sampler)}
    again = labels.withdrawn(connection, queue, undone)
    request = again.row.id if again else next(iter(doubts), None)
    row = read_request(connection, request) if request else None
    offers = dict(_offers(row, checks.get(row.id))) if row and queue is Queue.FIX else {}
    [field] = task.schema.fields
    backers = {c: [who for who in offers if field.show(offers[who], "") == c.name] for c in field.choices}
    text = (row and row.text) or ""
    skipped = sum(label.answer is None for label in given.values())
    return {
        "queue": queue,
        "classes": field,
        "request": request,
        "title": row and row.title,
        "text": text,
        "words": split_words(text) if field.indexes_text and len(text) <= _MOST_MARKED_CHARACTERS else [],
        "doubt": doubts.get(request or 0),
        "offers": offers,
        "choices": sorted(backers.items(), key=lambda pair: not pair[1]),
        "draft": again.answer if again else next(iter(offers.values()), None),
        "last": labels.latest(connection, queue),
        "labelled": len(given) - skipped,
        "skipped": skipped,
        "left": len(doubts),
        "textless": pool.textless,
    }


def _offers(row: LoggedRequest, check: GivenLabel | None) -> Iterator[tuple[str, Values]]:
    if check and check.answer:
        yield "spot check", check.answer
    if row.answered:
        yield "teacher", row.answered
    if row.guess:
        yield "gate", json.loads(row.guess)
