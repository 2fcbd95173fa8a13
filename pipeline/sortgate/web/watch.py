"""The routes of `sortgate watch`. Pages are rendered here, and scripts only post what a person chose.

Each route takes `?task=NAME`, which may be left out if there is only one.
"""

import re
from datetime import UTC, datetime
from functools import partial
from importlib import resources
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, FastAPI, Path, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from sortgate.errors import SortgateError
from sortgate.live import labels, lifecycle
from sortgate.live.labels import Queue
from sortgate.live.requests import read_request
from sortgate.live.status import dollars
from sortgate.runtime.certificate import percent
from sortgate.web.access import guard
from sortgate.web.annotate import read_annotation
from sortgate.web.overview import read_overview, read_task_list
from sortgate.web.tasks import WatchedTasks

_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_MAX_ID = 2**63 - 1


def create_app(tasks: WatchedTasks, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    for router in (_pages(tasks), _labelling(tasks), _versions(tasks)):
        app.include_router(router, prefix=f"/{token}")
    app.middleware("http")(partial(guard, token))
    app.exception_handler(SortgateError)(_explain)
    return app


def _pages(tasks: WatchedTasks) -> APIRouter:
    router, templates, files = APIRouter(), _templates(), _static_files()

    def render(page: str, task: str | None, context: dict[str, Any]) -> HTMLResponse:
        template = templates.get_template(f"{page}.html.jinja")
        return HTMLResponse(template.render(context, task=task, several_tasks=len(tasks.names()) > 1))

    @router.get("/")
    def overview(task: str | None = None) -> HTMLResponse:
        if task is None and len(tasks.names()) > 1:
            return render("tasks", None, {"tasks": read_task_list(tasks)})
        watched = tasks.get(task)
        if not watched.sampler:
            return render("unreadable", watched.task.name, {"fault": watched.fault})
        return render(
            "overview", watched.task.name, read_overview(watched.task, watched.sampler, watched.fault)
        )

    @router.get("/static/{name:path}")
    def static(name: str) -> Response:
        if name not in files:
            return PlainTextResponse("There is no such file.", 404)
        return Response(files[name], media_type=_MEDIA_TYPES[name.rpartition(".")[2]])

    @router.get("/{queue}")
    def annotate(
        queue: Queue, task: str | None = None, undone: Annotated[int, Query(ge=0, le=_MAX_ID)] = 0
    ) -> HTMLResponse:
        watched = tasks.get(task)
        if not watched.sampler:
            return render("unreadable", watched.task.name, {"fault": watched.fault})
        context = read_annotation(watched.task, watched.sampler, queue, undone)
        return render("annotate", watched.task.name, context | {"fault": watched.fault})

    return router


def _labelling(tasks: WatchedTasks) -> APIRouter:
    router = APIRouter()

    def save(name: str | None, queue: Queue, request_id: int, answer: Any) -> None:
        watched = tasks.get(name)
        if not watched.sampler:
            raise SortgateError(watched.fault)
        with watched.task.log.write() as connection:
            values = labels.validate(watched.task, read_request(connection, request_id), answer)
            labels.add(connection, queue, request_id, values)

    @router.post("/{queue}/label/{request_id}", status_code=204)
    def label(
        queue: Queue,
        request_id: int,
        answer: Annotated[dict[str, Any], Body(embed=True)],
        task: str | None = None,
    ) -> None:
        """`answer` has each field's value under the field's name."""
        save(task, queue, request_id, answer)

    @router.post("/{queue}/skip/{request_id}", status_code=204)
    def skip(queue: Queue, request_id: int, task: str | None = None) -> None:
        save(task, queue, request_id, None)

    @router.post("/{queue}/undo/{label_id}", status_code=204)
    def undo(queue: Queue, label_id: Annotated[int, Path(ge=1, le=_MAX_ID)], task: str | None = None) -> None:
        with tasks.get(task).task.log.write() as connection:
            labels.withdraw(connection, queue, label_id)

    return router


def _versions(tasks: WatchedTasks) -> APIRouter:
    router = APIRouter(default_response_class=PlainTextResponse)

    @router.post("/stop")
    def stop(task: str | None = None) -> str:
        """Stop whichever version serves, since a new one may have come while the person confirmed."""
        version = lifecycle.stop(tasks.get(task).task)
        done = f"Stopped version {version.number}." if version else "Stopped."
        return f"{done} Everything goes to the teacher."

    @router.post("/versions/{number}/{action}")
    def change(
        number: int, action: Literal["approve", "decline", "rollback"], task: str | None = None
    ) -> str:
        """Act only on the version that the person saw when they confirmed."""
        if action == "decline":
            return f"Declined version {lifecycle.decline(tasks.get(task).task, number).number}."
        serve = lifecycle.approve if action == "approve" else lifecycle.roll_back
        return f"Version {serve(tasks.get(task).task, number).number} is in service."

    return router


def _explain(_: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 409)


def _static_files() -> dict[str, bytes]:
    static = resources.files("sortgate.web") / "static"
    files = {"report.css": resources.files("sortgate.report") / "templates" / "report.css"}
    files |= {file.name: file for file in static.iterdir() if file.is_file()}
    files |= {f"fields/{file.name}": file for file in (static / "fields").iterdir()}
    return {name: file.read_bytes() for name, file in files.items()}


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("sortgate.web"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {
        "number": "{:,.0f}".format,
        "share": lambda share: "–" if share is None else f"{share:.1%}",
        "percent": percent,
        "dollars": dollars,
        "moment": lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC",
        "duration": _duration,
        "commands": lambda text: Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text)))),
    }
    return templates


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return "a minute or two"
