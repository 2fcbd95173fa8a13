"""The `dataset` section of a task."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, model_validator

from sortgate.data.labels import LabelRules
from sortgate.settings import OpenShare, Settings


class ColumnSettings(Settings):
    """The columns that the `table` reader takes. In a folder of documents, the folders are the labels."""

    text: str = "text"
    label: str | None = None
    sublabel: str | None = None
    spans: str | None = None
    title: str | None = None
    """Model input, in training and at prediction."""
    filename: str | None = None
    """Audited for leaks, and never model input."""
    group: str | None = None
    """Rows that share a value stay in one split."""
    split: str | None = None
    id: str | None = None


class DuplicateSettings(Settings):
    """What counts as a near-duplicate. A stricter rule lowers every score."""

    shingle_words: PositiveInt = 5
    min_jaccard: Annotated[float, Field(ge=0.3, le=1)] = 0.8


class SplitSettings(Settings):
    """The share of the groups in each split."""

    train: OpenShare = 0.55
    validation: OpenShare = 0.10
    certification: OpenShare = 0.20
    test: OpenShare = 0.15
    seed: int = 42

    @model_validator(mode="after")
    def _sums_to_one(self) -> Self:
        if not math.isclose(total := self.train + self.validation + self.certification + self.test, 1):
            raise ValueError(f"the four shares add up to {total:g}, not 1")
        return self


class DatasetSettings(Settings):
    reader: str = "table"
    """`table` for your own tables and folders, or the name of a module in `sortgate.examples`."""
    columns: ColumnSettings = ColumnSettings()
    options: dict[str, Any] = {}
    """The example reader's own settings."""
    labels: LabelRules = LabelRules()
    """Rules for the types, or for the labels of spans."""
    sublabels: LabelRules = LabelRules()
    duplicates: DuplicateSettings = DuplicateSettings()
    split: SplitSettings = SplitSettings()
    max_train_rows_per_group: PositiveInt | None = None
    """Keeps a large cluster of near-duplicates from dominating training. Null trains on every row."""
