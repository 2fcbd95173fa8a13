"""All that differs between kinds of task: one package per kind, with a module or package for each step.

A stage loads only the step that it needs, and dvc.yaml lists just that module, so editing one kind or one
step reruns nothing else. The serving half of a kind is `sortgate.runtime.<kind>`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from sortgate.runtime.model import C, Calibration, Model, S

if TYPE_CHECKING:
    from pathlib import Path

    from numpy.typing import NDArray
    from transformers import PreTrainedModel

    from sortgate.certify.intervals import Statistic
    from sortgate.certify.scorecard import Evaluation, Figure, Mark, Side
    from sortgate.data.build import Cleaned
    from sortgate.data.rows import Row
    from sortgate.data.settings import DatasetSettings
    from sortgate.params import BaselineSettings, CalibrateSettings, InputSettings, TaskParams
    from sortgate.report.tables import Details
    from sortgate.runtime.encoder import FrozenTokenizer
    from sortgate.train.encoder import Network
    from sortgate.train.finetune import Supervision
    from sortgate.train.masking import Tokens

Scores = TypeVar("Scores")
Out = TypeVar("Out", covariant=True)
# What a step takes that is its kind's own: labels, a model, settings.
L = TypeVar("L", contravariant=True)
M = TypeVar("M", contravariant=True)
P = TypeVar("P", contravariant=True)


class DatasetStep(Protocol[Out]):
    def clean(self, rows: Sequence[Row], settings: DatasetSettings, /) -> Cleaned: ...
    def label_set(self, train: Sequence[Row], /) -> Out: ...


class BaselineStep(Protocol[L, P, M]):
    def fit(
        self, train: Sequence[Row], validation: Sequence[Row], labels: L, settings: P, inputs: M, /
    ) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The lexical model's arrays, and whatever later steps need of its scores on the validation rows."""


class CorpusStep(Protocol[P]):
    def tokenise(self, texts: Sequence[str], tokenizer: FrozenTokenizer, settings: P) -> list[Tokens]:
        """For pre-training."""


class NetworkStep(Protocol[L, Out]):
    @property
    def build(self) -> Callable[[PreTrainedModel, L], Out]: ...


class FinetuneStep(Protocol[L, M, P]):
    @property
    def supervise(
        self,
    ) -> Callable[
        [M, L, FrozenTokenizer, Sequence[Row], Sequence[Row], P, Mapping[str, NDArray], Iterable[str]],
        Supervision,
    ]:
        """Takes the training rows, then validation's; last, the baseline's arrays and unlabelled text."""


class CalibrateStep(Protocol[M, Scores, P]):
    def validation_scores(
        self, model: M, rows: Sequence[Row], held_out: Sequence[Path], /
    ) -> tuple[Sequence[Row], Sequence[Scores | str]]:
        """The rows that validate, scored by models that never saw them. Earlier stages wrote `held_out`."""

    def fit(
        self, model: M, rows: Sequence[Row], scores: Sequence[Scores | str], settings: P, /
    ) -> Mapping[str, Calibration]:
        """The calibration of the "model", and of the "baseline"."""


class MeasuresStep(Protocol[S, C]):
    HEADLINES: tuple[str, ...]
    """The figures, beyond those of every kind, that go into the metrics."""
    STATISTICS: dict[str, Callable[[Side[S, C]], Statistic]]
    """Those that a study may measure."""

    def figures(self, evaluation: Evaluation[S, C], /) -> list[Figure]: ...
    def details(self, evaluation: Evaluation[S, C], quote: bool, /) -> Details: ...
    def mark_rows(self, side: Side[S, C], /) -> list[list[Mark]]: ...


class _Step(Generic[Out]):
    """Imports the module of the attribute's own name, when it is asked for."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, kind: Kind, owner: type) -> Out:
        module: Any = import_module(f"sortgate.train.{kind.name}.{self._name}")
        return module


class Kind:
    dataset: _Step[DatasetStep[Mapping[str, object]]] = _Step()
    baseline: _Step[BaselineStep[Mapping[str, object], BaselineSettings, InputSettings]] = _Step()
    corpus: _Step[CorpusStep[InputSettings]] = _Step()
    network: _Step[NetworkStep[Mapping[str, object], Network]] = _Step()
    finetune: _Step[FinetuneStep[Mapping[str, object], Network, TaskParams]] = _Step()
    calibrate: _Step[CalibrateStep[Model, object, CalibrateSettings]] = _Step()
    measures: _Step[MeasuresStep] = _Step()

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def params(self) -> type[TaskParams]:
        return import_module(f"sortgate.train.{self.name}.settings").Params
