"""The base of every section of params.yaml. Each section is defined beside the code that uses it."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sortgate.errors import SortgateError

Share = Annotated[float, Field(ge=0, le=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]


class Settings(BaseModel):
    """A frozen section, in which a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


@contextmanager
def explained(model: type[BaseModel], *prefix: str, file: Path = Path("params.yaml")) -> Iterator[None]:
    """Turn pydantic's error in the body into one that names each key, and suggests a spelling."""
    try:
        yield
    except ValidationError as error:
        schema = model.model_json_schema()
        keys = {
            key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", ())
        }
        lines = []
        for problem in error.errors():
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                key = str(problem["loc"][-1])
                close = difflib.get_close_matches(key, keys - {key}, 1)
                message = "this key belongs in another section" if key in keys else "no such key"
                if close:
                    message += f'. Did you mean "{close[0]}"?'
            lines.append(f"  {'.'.join(map(str, (*prefix, *problem['loc']))) or 'the file'}: {message}")
        raise SortgateError("\n".join([f"{file} is not valid:", *lines])) from error
