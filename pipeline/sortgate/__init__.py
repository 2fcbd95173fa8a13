"""A small model and a gate: answer with a certified error rate, or hand over to the LLM."""

from typing import TYPE_CHECKING, Any

from sortgate.errors import SortgateError, needs
from sortgate.runtime.decision import Decision
from sortgate.runtime.gate import Gate
from sortgate.storage import load
from sortgate.text import Document, Span

if TYPE_CHECKING:
    from sortgate.live.answer import Answer as Answer
    from sortgate.live.router import Router as Router

__all__ = ["Decision", "Document", "Gate", "SortgateError", "Span", "load"]


def __getattr__(name: str) -> Any:
    """`Router` and `Answer` need libraries that the base install lacks."""
    if name not in ("Answer", "Router"):
        raise AttributeError(f"module 'sortgate' has no attribute {name!r}")
    with needs("live", f"sortgate.{name}"):
        from sortgate.live import router
    return getattr(router, name)
