"""What a reader in `sortgate.examples` may give beyond its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sortgate.data.rows import Row
from sortgate.runtime.records import Span

Parse = Callable[[Sequence[str]], list[tuple[Span, ...]]]
"""A tagger's best spans for each text, whether or not its gate accepts them."""


@dataclass(frozen=True)
class Augmentation:
    """More to train on. The leak audit checks all three lists against the held-out texts."""

    synthetic: list[Row] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    """Real text for the tokenizer and pre-training."""
    pooled: list[str] = field(default_factory=list)
    """The real texts from whose parts the synthetic rows were built."""


@dataclass(frozen=True)
class Check:
    """A pass rate on cases that the example supplies."""

    name: str
    """The key in the metrics."""
    meaning: str
    passed: list[bool]
    cases: list[str]
    guides_choices: bool = False
    """It counts as a validation figure, which a quality check may read. Otherwise it is a test figure."""
