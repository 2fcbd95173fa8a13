"""Where an unfinished run keeps its state. A file is there whole or not at all."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from sortgate.errors import SortgateError


class OutOfTimeError(SortgateError):
    """The run has saved its state, and stopped at its deadline."""


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    """One run's own: whoever names it must put the run's params, code and data into the name."""
    every_seconds: float = 120
    deadline: float = float("inf")
    """As a Unix time."""

    @property
    def expired(self) -> bool:
        return time.time() >= self.deadline

    def save(self, name: str, state: Any) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{name}.partial"
        with partial.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.folder / f"{name}.pt")

    def load(self, name: str) -> Any:
        """None if it was never saved."""
        if not (path := self.folder / f"{name}.pt").exists():
            return None
        try:
            return torch.load(path, "cpu", weights_only=True)
        except Exception as error:  # Unpickling and unzipping have many errors of their own.
            raise SortgateError(f"{path} is damaged. Delete its folder to start the stage again.") from error
