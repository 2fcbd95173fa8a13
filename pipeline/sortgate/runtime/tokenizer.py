"""The one frozen tokenizer of a task."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer

from sortgate.errors import SortgateError


class FrozenTokenizer:
    """Turns text into ids and never pads or truncates: callers slice the ids themselves.

    The file is parsed on first use, unless `loaded` is called before.
    """

    def __init__(self, path: Path) -> None:
        self._content = path.read_bytes()
        self.sha256 = hashlib.sha256(self._content).hexdigest()

    def loaded(self) -> Self:
        _ = self._around
        return self

    @cached_property
    def backend(self) -> Tokenizer:
        backend = Tokenizer.from_buffer(self._content)
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A "[SEP]" in a user's text is text.
        return backend

    @property
    def opening(self) -> list[int]:
        return self._around[0]

    @property
    def closing(self) -> list[int]:
        return self._around[1]

    @cached_property
    def _around(self) -> tuple[list[int], list[int]]:
        probe = self.backend.encode("a")
        text = [i for i, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        return probe.ids[: text[0]], probe.ids[text[-1] + 1 :]

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def check(self, sha256: str | None, artefact: str) -> None:
        """Refuse an artefact that was made with another tokenizer."""
        if sha256 != self.sha256:
            raise SortgateError(
                f"{artefact} was made with tokenizer {str(sha256)[:12]}, not {self.sha256[:12]}. "
                "Run `dvc repro` to rebuild it."
            )
