"""A task's `sources` and `dataset` sections: exactly which bytes are read, and how they become rows."""

import math
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt, SerializerFunctionWrapHandler, model_serializer, model_validator

from sortgate.data.labels import LabelRules
from sortgate.errors import SortgateError
from sortgate.schema import Schema
from sortgate.schema.specs import from_specs
from sortgate.settings import Settings


class Pin(Settings):
    """One location, with the sha256 or commit that fixes its content.

    A pin that lacks them is valid here and refused by `fetch`, which can then name the value to use.
    """

    path: str | None = None
    """A local file or folder, relative to params.yaml."""
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """A file on the web."""
    pypi: Annotated[str, Field(pattern=r"^[\w.+!-]+-\d[\w.+!-]*\.(whl|tar\.gz|zip)$")] | None = None
    """The file name of a wheel or source archive. It is downloaded, never installed or built."""
    hub: str | None = None
    """A Hugging Face repository: a data set under `sources`, a model under `encoder`."""
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    """Pins a `path`, `url` or `pypi` location."""
    revision: str | None = None
    """Pins a `hub` location: a full commit hash."""
    files: tuple[str, ...] = ()
    """Glob patterns for the files to take from a `hub` location."""

    @model_validator(mode="after")
    def _has_one_location(self) -> Self:
        if sum(place is not None for place in (self.path, self.url, self.pypi, self.hub)) != 1:
            raise ValueError("give exactly one of path, url, pypi and hub")
        if self.hub and self.sha256:
            raise ValueError("a hub location is pinned by revision, not by sha256")
        if not self.hub and (self.revision or self.files):
            raise ValueError("revision and files belong to a hub location; pin this one by sha256")
        return self

    def record(self) -> dict[str, object]:
        """Return the pin for manifests and bundles, without local folders, logins or signatures."""
        record = self.model_dump(exclude_defaults=True, mode="json")
        if self.path:
            record["path"] = Path(self.path).name
        if self.url:
            url = urlsplit(self.url)
            record["url"] = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        return record


class ColumnSettings(Settings):
    """The columns that the `table` reader takes. In a folder of documents, the folders are the labels."""

    text: str = "text"
    """Column names are matched ignoring case and spacing."""
    label: str | None = None
    """The type, for classify."""
    sublabel: str | None = None
    """The subclass within the type. A row may lack one."""
    spans: str | None = None
    """The labelled spans, for tag."""
    title: str | None = None
    """Model input, in training and at prediction."""
    filename: str | None = None
    """Audited for leaks, and never model input."""
    group: str | None = None
    """Rows that share a value stay in one split."""
    split: str | None = None
    """Your own splits. Those that are missing are carved from train."""
    id: str | None = None
    """Names each row. Null takes a column called "id", or else the row's number."""


class DuplicateSettings(Settings):
    shingle_words: PositiveInt = 5
    """Texts are compared as sets of runs of this many words."""
    min_jaccard: Annotated[float, Field(ge=0.3, le=1)] = 0.8
    """Texts this alike are near-duplicates, and stay in one split. Lowering it lowers every score."""


class SplitSettings(Settings):
    train: Annotated[float, Field(gt=0, le=1)] = 0.55
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.10
    """At 0, a classifier with `finetune.probe` cross-validates on its training rows."""
    certification: Annotated[float, Field(ge=0, lt=1)] = 0.20
    """At 0, the model answers only in a router, under the account."""
    test: Annotated[float, Field(ge=0, lt=1)] = 0.15
    """At 0, the report gives validation's figures."""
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
    fields: dict[str, dict[str, Any]] = {}
    """For an answer with several fields, in place of `columns.label`: each one's spec, by its column."""
    encodings: dict[str, str] = {}
    """By the name of a source, the encoding of its text files, such as windows-1252. The default is UTF-8."""
    options: dict[str, Any] = {}
    """The example reader's own settings."""
    unlabelled: tuple[str, ...] = ()
    """The names of sources that hold only text, for the tokenizer, pre-training and the probe."""
    train_only: tuple[str, ...] = ()
    """The names of sources that are no random sample, such as an LLM's answers to escalations."""
    labels: LabelRules = LabelRules()
    """Rules for the types, or for the labels of spans."""
    sublabels: LabelRules = LabelRules()
    duplicates: DuplicateSettings = DuplicateSettings()
    split: SplitSettings = SplitSettings()
    """The share of the groups in each split, and the seed that places them. A change splits afresh."""
    max_train_rows_per_group: PositiveInt | None = None
    """Keeps a large cluster of near-duplicates from dominating training. Null trains on every row."""

    @property
    def answer_schema(self) -> Schema | None:
        """The schema of `fields`, which may leave its choices to the data."""
        return from_specs(self.fields, listed=False) if self.fields else None

    @model_validator(mode="after")
    def _fields_are_valid(self) -> Self:
        if self.fields and (self.columns.label or self.columns.sublabel or self.columns.spans):
            raise ValueError("with fields, columns may name no label, sublabel or spans")
        if self.fields and (self.labels != LabelRules() or self.sublabels != LabelRules()):
            raise ValueError("the rules under labels and sublabels do not apply to fields")
        try:
            _ = self.answer_schema
        except SortgateError as error:
            raise ValueError(str(error)) from error
        return self

    @model_serializer(mode="wrap")
    def _without_empty_fields(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialise(self).items() if key != "fields" or value}
