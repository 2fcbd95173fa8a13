"""What a caller holds: `load(bundle).predict(texts)`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Protocol, TypeVar

from sortgate.runtime.bundle import Bundle
from sortgate.runtime.decision import Decision, decide
from sortgate.runtime.records import Document

_CHUNK_ROWS = 1024
_CHUNK_CHARS = 100_000


class _Titled(Protocol):
    @property
    def text(self) -> str: ...
    @property
    def title(self) -> str: ...


T = TypeVar("T", bound=_Titled)


class Gate:
    """A model with its certified thresholds. It is safe to share between threads."""

    def __init__(self, bundle: Bundle | None, error: str | None = None) -> None:
        self._bundle = bundle
        self.error = error
        """Why the bundle did not open, if this gate failed open."""

    def predict(self, texts: Iterable[str | Document]) -> list[Decision]:
        """One decision per text, in order. A text without an id is given its position, from "0"."""
        return [decision for chunk in chunks(as_documents(texts)) for decision in self._decide(chunk)]

    def escalate(self, id: str, reason: str, detail: str | None = None) -> Decision:
        """The decision for an input that never became text, such as a file that could not be read."""
        if self._bundle is None:
            return Decision(id=id, route="escalate", reasons=("bundle_unavailable",), detail=self.error)
        return replace(decide(id, self._bundle.model.unread(reason), self._bundle.thresholds), detail=detail)

    def _decide(self, documents: list[Document]) -> list[Decision]:
        ids = [str(document.id) for document in documents]
        if (bundle := self._bundle) is None:
            return [self.escalate(id, "bundle_unavailable") for id in ids]
        assessments = bundle.model.assess(
            bundle.model.score(documents, bundle.calibration), bundle.calibration
        )
        return [decide(id, item, bundle.thresholds) for id, item in zip(ids, assessments, strict=True)]


def chunks(items: Iterable[T], cut_now: Callable[[], bool] = lambda: False) -> Iterator[list[T]]:
    """Bounded in characters as well as rows, since tokens take far more memory than their text."""
    chunk, characters = [], 0
    for item in items:
        chunk.append(item)
        characters += len(item.text) + len(item.title)
        if len(chunk) == _CHUNK_ROWS or characters >= _CHUNK_CHARS or cut_now():
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def as_documents(texts: Iterable[str | Document], method: str = "predict") -> Iterator[Document]:
    if isinstance(texts, str | bytes | Document):
        raise TypeError(f"{method} takes a list of texts; for one, call {method}([text]).")
    return (_document(text, position) for position, text in enumerate(texts))


def _document(text: str | Document, position: int) -> Document:
    document = text if isinstance(text, Document) else Document(text, "", str(position))
    for part in (document.text, document.title):
        if not isinstance(part, str):
            raise TypeError(f"Input {position} holds {type(part).__name__}, not str.")
    return document if document.id is not None else replace(document, id=str(position))
