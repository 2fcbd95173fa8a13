"""The packages of the remote image: those that training needs, at the versions installed here."""

from contextlib import suppress
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}


def pinned_packages() -> list[str]:
    """A local tag is dropped, so torch's `+cpu` build becomes the CUDA one, which pins its own libraries."""
    pins, seen, todo = {}, set(), [("sortgate", "train")]
    while todo:
        name, extra = wanted = todo.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        with suppress(metadata.PackageNotFoundError):  # Needed on Linux alone, so left to pip.
            package = metadata.distribution(name)
            pins[name] = Version(package.version).public
            for needed in map(Requirement, package.requires or ()):
                if not needed.marker or needed.marker.evaluate(_LINUX | {"extra": extra}):
                    todo += [(canonicalize_name(needed.name), each) for each in ("", *needed.extras)]
    return [f"{name}=={version}" for name, version in sorted(pins.items()) if name != "sortgate"]
