"""What a caller holds: `load(bundle).predict(texts)`."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from sortgate.errors import SortgateError, needs
from sortgate.runtime.bundle import MANIFEST, Bundle, Files, Origin, as_folder, open_bundle, training_columns
from sortgate.runtime.columns import decision_fields
from sortgate.runtime.decision import Decision, decide
from sortgate.runtime.frames import Frame, TextReader
from sortgate.schema import CLASSES, Schema
from sortgate.text import Document

if TYPE_CHECKING:
    import pyarrow as pa

_CHUNK_ROWS = 1024
_CHUNK_CHARS = 100_000
_MOST_UNPICKLED = 4


class _Titled(Protocol):
    @property
    def text(self) -> str: ...
    @property
    def title(self) -> str: ...


T = TypeVar("T", bound=_Titled)
Batch = TypeVar("Batch", bound="pa.RecordBatch | pa.Table")


class Gate:
    """A model with its certified thresholds. It is safe to share between threads, and can be pickled."""

    def __init__(self, bundle: Bundle | None, error: str | None = None, origin: Origin | None = None) -> None:
        self._bundle, self._origin = bundle, origin
        self.error = error
        """Why the bundle did not open, if this gate failed open."""

    @overload
    def predict(self, texts: Frame, *, text_column: str = ..., title_column: str = ...) -> Any: ...
    @overload
    def predict(self, texts: Iterable[str | Document]) -> list[Decision]: ...
    def predict(self, texts: Any, *, text_column: str | None = None, title_column: str | None = None) -> Any:
        """Return one decision per text, in order. A text without an id is given its position, from "0".

        A pandas DataFrame gives one on the same index, and an Arrow table gives a Table.
        """
        trained = self._origin.columns if self._origin else {}
        given = TextReader("predict", trained, "title" in trained).read(texts, text_column, title_column)
        # Nobody waits for a first chunk here, and a large one fills the encoder's batches better.
        parts = chunks(given.documents, rows=4 * _CHUNK_ROWS)
        decisions = [decision for chunk in parts for decision in self._decide(chunk)]
        return given.results(decisions, decision_fields(self.schema))

    @property
    def schema(self) -> Schema:
        """The form of its answers. A gate that failed open counts as a classifier."""
        return self._bundle.model.unread("empty").schema if self._bundle else CLASSES

    def predict_arrow(
        self,
        batch: Batch,
        *,
        text_column: str | None = None,
        title_column: str | None = None,
        id_column: str | None = None,
    ) -> Batch:
        """Return one decision per row, in order and in `arrow_schema()`, in the same type as `batch`.

        A column that is not named is the one that training used, else "text", "title" or "id". Ids are
        required, since positions would repeat from batch to batch.
        """
        with needs("files", "Gate.predict_arrow"):
            from sortgate.runtime.arrow import decide_arrow

        given = {"text": text_column, "title": title_column, "id": id_column}
        return decide_arrow(
            self.predict, batch, given, self._origin.columns if self._origin else {}, self.schema
        )

    def arrow_schema(self: "Gate | None" = None) -> "pa.Schema":
        """Return the schema of what `predict_arrow` returns.

        All gates for a class or for spans share one, which `Gate.arrow_schema()` gives too.
        """
        with needs("files", "Gate.arrow_schema"):
            from sortgate.runtime.arrow import decision_schema

        return decision_schema(self.schema if self else CLASSES)

    def escalate(self, id: str, reason: str, detail: str | None = None) -> Decision:
        """Return the decision for an input that never became text, such as a file that could not be read."""
        if self._bundle is None:
            return Decision(id=id, route="escalate", reasons=("bundle_unavailable",), detail=self.error)
        return replace(decide(id, self._bundle.model.unread(reason), self._bundle.thresholds), detail=detail)

    def _decide(self, documents: list[Document]) -> list[Decision]:
        ids = [str(document.id) for document in documents]
        bundle = self._bundle
        if bundle is None:
            return [self.escalate(id, "bundle_unavailable") for id in ids]
        assessments = bundle.model.assess(
            bundle.model.score(documents, bundle.calibration), bundle.calibration
        )
        return [decide(id, item, bundle.thresholds) for id, item in zip(ids, assessments, strict=True)]

    def __copy__(self) -> "Gate":
        return Gate(self._bundle, self.error, self._origin)

    def __deepcopy__(self, memo: object) -> "Gate":
        return self.__copy__()  # Nothing changes a bundle, so copies share it.

    def __reduce__(self) -> tuple[Any, ...]:
        if self._bundle is None:
            return Gate, (None, self.error)
        if self._origin is None:
            raise SortgateError("Only a gate from sortgate.load can be pickled.")
        return _unpickle, (self._origin.files(),)


_unpickled: dict[bytes, Gate] = {}
"""Recently unpickled gates by manifest, the latest last. Spark would otherwise open one for every task."""
_unpickling = threading.Lock()


def _unpickle(files: Files) -> Gate:
    with _unpickling:
        manifest = files[MANIFEST]
        gate = _unpickled.pop(manifest, None)
        if gate is None:
            with as_folder(files) as folder:
                gate = Gate(open_bundle(folder), origin=Origin(manifest, training_columns(folder), files))
        _unpickled[manifest] = gate
        if len(_unpickled) > _MOST_UNPICKLED:
            del _unpickled[next(iter(_unpickled))]
        return gate


def chunks(
    items: Iterable[T], cut_now: Callable[[], bool] = lambda: False, rows: int = _CHUNK_ROWS
) -> Iterator[list[T]]:
    """Cut items into lists of bounded rows and characters, since tokens take far more memory than text."""
    chunk, characters = [], 0
    for item in items:
        chunk.append(item)
        characters += len(item.text) + len(item.title)
        if len(chunk) == rows or characters >= _CHUNK_CHARS or cut_now():
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
