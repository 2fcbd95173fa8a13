"""A small model and a gate: answer with a certified error rate, or hand over to the LLM."""

from sortgate.errors import SortgateError
from sortgate.loading import load
from sortgate.runtime.decision import Decision
from sortgate.runtime.gate import Gate
from sortgate.runtime.records import Document, Span

__all__ = ["Decision", "Document", "Gate", "SortgateError", "Span", "load"]
