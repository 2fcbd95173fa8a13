"""What a program holds: `Router(workspace).route(texts)`."""

import asyncio
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Self

from sortgate.live.answer import Answer
from sortgate.live.dispatch import Arrival, Dispatcher, Due
from sortgate.live.handback import hand_back
from sortgate.live.home import open_home
from sortgate.live.tending import Tender
from sortgate.runtime.gate import as_documents, chunks
from sortgate.text import Document

_FIRST_BATCH = 64


class Router:
    """Answers for one task of a workspace. It is safe to share between threads. Close it, or use `with`."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] = ".",
        task: str | None = None,
        *,
        teacher: Callable[[str], Any] | None = None,
    ) -> None:
        """`teacher` is a function of the text, plain or async, for a task whose teacher is `none`."""
        self._dispatcher = Dispatcher(open_home(workspace, task), teacher)
        self._tender = Tender(self._dispatcher)
        self._tender.start()

    def route(self, texts: Iterable[str | Document]) -> list[Answer]:
        """One answer per text, in order. Raises `SortgateError` if the log cannot be written."""
        return [due.result() if isinstance(due, Future) else due for due in self._submit(texts)]

    async def aroute(self, texts: Iterable[str | Document]) -> list[Answer]:
        """`route`, without blocking the event loop."""
        submitted = await asyncio.to_thread(self._submit, texts)
        return [await asyncio.wrap_future(due) if isinstance(due, Future) else due for due in submitted]

    def hand_back(self, request_id: int, answer: Any) -> Answer:
        """Log your LLM's answer to an input that came back with `ask_teacher`. None says that it gave none.

        An answer is a class's name, a (type, subclass) pair, or a list of spans. Only the first one counts.
        """
        return hand_back(self._dispatcher.home, self._dispatcher.log, request_id, answer)

    def close(self) -> None:
        """Ends a trial that is ready, and drops the calls that nobody waits for."""
        self._tender.close(finish=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        self._tender.close(finish=not failure)

    def _submit(self, texts: Iterable[str | Document]) -> list[Due]:
        """Batches start small and double, so that the teacher works while the gate reads on."""
        submitted: list[Due] = []
        for chunk in chunks(as_documents(texts, "route")):
            while batch := chunk[: max(_FIRST_BATCH, len(submitted))]:
                submitted += self._dispatcher.submit([*map(Arrival, batch)])
                chunk = chunk[len(batch) :]
        return submitted
