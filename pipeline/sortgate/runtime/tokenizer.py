"""The one frozen tokenizer of a task."""

from pathlib import Path

from tokenizers import Tokenizer

from sortgate.errors import SortgateError
from sortgate.runtime.files import sha256_file


class FrozenTokenizer:
    """Turns text into ids and never pads or truncates: callers slice the ids themselves."""

    def __init__(self, path: Path) -> None:
        self.sha256 = sha256_file(path)
        self.backend = Tokenizer.from_file(str(path))
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True  # A "[SEP]" in a user's text is text.
        probe = self.backend.encode("a")
        text = [i for i, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        self.opening: list[int] = probe.ids[: text[0]]
        self.closing: list[int] = probe.ids[text[-1] + 1 :]

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def check(self, sha256: str | None, artefact: str) -> None:
        """Refuse an artefact that was made with another tokenizer."""
        if sha256 != self.sha256:
            raise SortgateError(
                f"{artefact} was made with tokenizer {str(sha256)[:12]}, not {self.sha256[:12]}. "
                "Run `dvc repro` to rebuild it."
            )
