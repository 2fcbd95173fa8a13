"""Where data and encoders come from, and exactly which bytes they are."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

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
        """The pin for manifests and bundles, without local folders, URL credentials or signatures."""
        record = self.model_dump(exclude_defaults=True, mode="json")
        if self.path:
            record["path"] = Path(self.path).name
        if self.url:
            url = urlsplit(self.url)
            record["url"] = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        return record
