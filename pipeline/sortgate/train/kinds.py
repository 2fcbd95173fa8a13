"""All that differs between kinds of task: one package for each kind, with a module for each step.

A stage imports only the modules that it needs, and dvc.yaml lists just those, so editing one kind or one
step reruns nothing else. The serving half of a kind is `sortgate.runtime.<kind>`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from sortgate.data.rows import Row
from sortgate.params import TaskParams
from sortgate.runtime.encoder import FrozenTokenizer

Curve = list[dict[str, float]]
"""For each epoch, the training loss and the validation figures."""


@dataclass(frozen=True)
class TrainingData:
    """What a kind's `finetune` module learns from."""

    labels: Any
    tokenizer: FrozenTokenizer
    train: Sequence[Row]
    validation: Sequence[Row]
    lexical: Mapping[str, NDArray] = field(default_factory=dict)
    """The lexical model's arrays, and its scores on the validation rows."""
    unlabelled: Iterable[str] = ()


@dataclass(frozen=True)
class Finetuned:
    """What a kind's `finetune` module gives, beside the network's weights."""

    inputs: dict[str, Any]
    """How text becomes sequences, for model.json."""
    curve: Curve
    arrays: dict[str, dict[str, NDArray]] = field(default_factory=dict)
    """More files to write, by their stems."""
    frozen: bool = False
    """Whether the frozen encoder ships, and so no network."""


@dataclass(frozen=True)
class Kind:
    name: str

    @property
    def params(self) -> type[TaskParams]:
        return self._module("settings").Params

    @property
    def dataset(self) -> ModuleType:
        """Has `clean(rows, settings)`, which normalises raw rows, and `label_set(train)`."""
        return self._module("dataset")

    @property
    def baseline(self) -> ModuleType:
        """Has `fit(train, validation, labels, settings, inputs)`, for the lexical model and its scores."""
        return self._module("baseline")

    @property
    def network(self) -> ModuleType:
        """Has `build(encoder, labels)`, for a `Network`, and `tokenise`, for pre-training."""
        return self._module("network")

    @property
    def finetune(self) -> ModuleType:
        """Has `trainer(encoder, data, params, probe)`, and `Probe` if the kind has such a setting."""
        return self._module("finetune")

    @property
    def calibrate(self) -> ModuleType:
        """Has `validation_scores`, and `fit`, which calibrates the "model" and the "baseline" on them."""
        return self._module("calibrate")

    @property
    def measures(self) -> ModuleType:
        """Has the report's `HEADLINES`, `figures`, `details` and `mark_rows`, and a study's `STATISTICS`."""
        return self._module("measures")

    def _module(self, step: str) -> ModuleType:
        return import_module(f"sortgate.train.{self.name}.{step}")
