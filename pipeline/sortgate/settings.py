"""The base of every section of params.yaml. Each section is defined beside the code that uses it."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]


class Settings(BaseModel):
    """Frozen, and strict about names: a misspelt key is an error, never a default in disguise."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)
