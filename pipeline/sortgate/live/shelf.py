"""Each version's bundle on this machine, under live/TASK/versions/, and its way to other machines."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sortgate.errors import SortgateError
from sortgate.live.home import Home
from sortgate.live.log.versions import SERVED, Service, State, Version
from sortgate.runtime.bundle import CERTIFICATE, MANIFEST, model_digest, read_certificate, seal, verify
from sortgate.runtime.files import read_json, write_json
from sortgate.storage import local_bundle, publish


def shelve(home: Home, bundle: Path) -> str | None:
    """Keep a copy, since the pipeline will write over its own. Returns its location in the store, if any."""
    _place(bundle, _built(home, model_digest(bundle)), shutil.copyfile)
    if store := home.settings.learn.store:
        return publish(bundle, store if "://" in store else str(home.workspace / store))
    return None


def built(home: Home, version: Version) -> Path:
    """As the pipeline made it."""
    folder = _built(home, version.model)
    if not folder.exists():
        if not version.location:
            raise SortgateError(
                f"Version {version.number} is not on this machine. Where it was built, set learn.store in "
                f"live.yaml, or copy {folder.parent} from there."
            )
        _place(local_bundle(version.location), folder, shutil.copyfile)
    return folder


def path_of(home: Home, version: Version) -> Path:
    return home.folder / "versions" / str(version.number)


def certified(home: Home, version: Version) -> Path:
    """With the certificate that it serves under. Every replica makes the same bytes."""
    folder = path_of(home, version)

    def certify(copy: Path) -> None:
        provenance = verify(copy)["provenance"]
        for name in (CERTIFICATE, MANIFEST):
            (copy / name).unlink()  # They are links to the built ones.
        write_json(copy / CERTIFICATE, version.claims)
        seal(copy, provenance)

    if folder.exists() and not _is_of(folder, version):  # It is of another log.
        shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        source = built(home, version)  # One model may be certified several times.
        _place(source, folder, _link, None if read_certificate(source) == version.claims else certify)
    return folder


def clear_out(home: Home, service: Service) -> None:
    """Of the models that can never serve."""
    wanted = {
        _built(home, v.model) for v in service.versions if v.state in (*SERVED, State.ON_TRIAL, State.WAITING)
    }
    for folder in set((home.folder / "versions").glob("built-*")) - wanted:
        shutil.rmtree(folder, ignore_errors=True)


def _is_of(folder: Path, version: Version) -> bool:
    claim = version.claims.answer
    with suppress(OSError, ValueError, LookupError):
        return model_digest(folder) == version.model and (
            read_json(folder / CERTIFICATE)["answer"]["threshold"] == claim.threshold
        )
    return False


def _built(home: Home, model: str) -> Path:
    return home.folder / "versions" / f"built-{model[:12]}"


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Not every file system has links.
        shutil.copyfile(source, target)


def _place(source: Path, target: Path, copy: Callable, finish: Callable[[Path], None] | None = None) -> None:
    """The folder appears only when it is whole."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
            partial = shutil.copytree(source, Path(scratch, "bundle"), copy_function=copy)
            if finish:
                finish(partial)
            with suppress(OSError):  # Another process may have got there first, with the same files.
                partial.rename(target)
    except OSError as error:
        raise SortgateError(f"{source} cannot be copied to {target}: {error}") from error
