"""All that talks to Modal. Its client finds the credentials, in its profile or the environment.

The remote image has the packages that training needs, at the versions installed here.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import modal
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from sortgate.errors import SortgateError
from sortgate.train.runners.worker import JobRequest, JobStatus, Limits, work

if TYPE_CHECKING:
    from sortgate.train.runners import Job

_NAME, _MOUNT = "sortgate", "/volume"
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}


def attempt(request: JobRequest) -> JobStatus:
    """Run in the container. After a pre-emption, Modal calls this again with the same request."""
    return work(request, Path(_MOUNT), modal.Volume.from_name(_NAME).commit, Limits())


class Modal:
    def __init__(self) -> None:
        self.limits, self._packages = Limits(), pinned_packages()
        self._volume = modal.Volume.from_name(_NAME, create_if_missing=True)

    def connect(self) -> None:
        with _explained():
            self._volume.hydrate()

    def names(self, folder: str) -> set[str]:
        with _explained():
            try:
                return {PurePosixPath(entry.path).name for entry in self._volume.listdir(folder)}
            except (modal.exception.NotFoundError, FileNotFoundError):
                return set()

    def read(self, path: str) -> Iterator[bytes]:
        with _explained():
            yield from self._volume.read_file(path)

    def upload(self, files: Mapping[str, Path]) -> None:
        with _explained(), self._volume.batch_upload(force=True) as batch:
            for name, path in files.items():
                batch.put_file(path, name)

    def call(self, request: JobRequest, job: "Job") -> JobStatus:
        app, function = self.define(request, job)
        with _explained(), modal.enable_output(), app.run():
            return function.remote(request)
        raise KeyboardInterrupt  # `app.run()` stops the container on Ctrl-C, and then swallows it.

    def define(self, request: JobRequest, job: "Job") -> tuple[modal.App, modal.Function]:
        settings, app = job.task.run.modal, modal.App(_NAME)
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        margins = 2 * self.limits.stop_seconds + self.limits.start_seconds
        return app, app.function(
            image=modal.Image.debian_slim(python).pip_install(self._packages),
            gpu=f"{settings.gpu}:{job.settings.processes}",
            # Modal bills use above a request, so each request is a limit too.
            cpu=(settings.cores, settings.cores),
            memory=(settings.memory_gib * 1024, settings.memory_gib * 1024),
            volumes={_MOUNT: self._volume},
            secrets=[modal.Secret.from_name(name) for name in settings.secrets],
            timeout=int(self.limits.seconds_left(request, 0) + margins),  # For one attempt, so it is no cap.
            single_use_containers=True,
        )(attempt)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except modal.exception.AuthError as error:
        raise SortgateError(
            "Modal has no credentials that it accepts. "
            f"Run `modal token new`, or set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET. It said: {error}"
        ) from error
    except (modal.exception.Error, FileNotFoundError) as error:
        raise SortgateError(f"Modal failed with {type(error).__name__}: {error}") from error


def pinned_packages() -> list[str]:
    """Return the installed versions of what training needs, without local tags such as `+cpu`.

    What torch requires differs by build, and it pins its own GPU libraries, so those are left to pip.
    """
    pins, seen, todo = {}, set(), [("sortgate", "train")]
    while todo:
        name, extra = wanted = todo.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        with suppress(metadata.PackageNotFoundError):  # Needed on Linux alone, so left to pip.
            package = metadata.distribution(name)
            version = Version(package.version)
            if name != "sortgate" and (version.is_devrelease or (version.is_prerelease and version.local)):
                raise SortgateError(
                    f"Nothing was launched: {name} {version} is a development build, which Modal's image "
                    f"cannot install. Install a release of {name}."
                )
            pins[name] = version.public
            for needed in map(Requirement, () if name == "torch" else package.requires or ()):
                if not needed.marker or needed.marker.evaluate(_LINUX | {"extra": extra}):
                    todo += [(canonicalize_name(needed.name), each) for each in ("", *needed.extras)]
    return [f"{name}=={version}" for name, version in sorted(pins.items()) if name != "sortgate"]
