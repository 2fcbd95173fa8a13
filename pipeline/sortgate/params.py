"""The sections of params.yaml that every kind of task has. A kind's `Params` adds the rest."""

from typing import Annotated

from pydantic import Field

from sortgate.data.pins import Pin
from sortgate.data.settings import DatasetSettings
from sortgate.export.settings import GraphSettings, SweepSettings
from sortgate.models.settings import EncoderSettings, TokenizerSettings
from sortgate.report.settings import ReportSettings
from sortgate.settings import Settings
from sortgate.training.settings import PretrainSettings

Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]
"""Safe in a path, a shell command and a dotted params key."""


class TaskParams(Settings):
    kind: str
    sources: Annotated[dict[Name, Pin], Field(min_length=1)]
    dataset: DatasetSettings = DatasetSettings()
    encoder: EncoderSettings
    tokenizer: TokenizerSettings = TokenizerSettings()
    pretrain: PretrainSettings = PretrainSettings()
    graph: GraphSettings = GraphSettings()
    sweep: SweepSettings = SweepSettings()
    report: ReportSettings = ReportSettings()
