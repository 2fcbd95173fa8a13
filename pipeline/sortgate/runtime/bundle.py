"""The folder that ships: a model, its calibration and its certificate, each file under a sha256.

Where a gate's bundle came from, so that the gate can be pickled.

A pickle holds the bundle's files and no path, since the machine that reads it may not have that path.
Most gates are never pickled, so the files are read again only then, and checked against what was loaded.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic

from sortgate.errors import SortgateError
from sortgate.runtime.certificate import Certificate
from sortgate.runtime.decision import Thresholds
from sortgate.runtime.encoder import Embeddings
from sortgate.runtime.files import read_json, sha256_file, sha256_files, write_json
from sortgate.runtime.model import C, Model, ModelFiles, S, open_model
from sortgate.schema import CLASSES, Schema
from sortgate.schema.named import spelt
from sortgate.schema.specs import from_specs

FORMAT_VERSION = 3
"""An earlier version lacks only what is optional in the later ones."""
MANIFEST = "bundle.json"
CALIBRATION = "calibration.json"
CERTIFICATE = "certificate.json"
NEIGHBOURS, STUDENT = "neighbours.npz", "student.npz"
# A gate decides without these three. They let the commands read and judge new data as training did.
SETTINGS = "settings.json"
SEEN = "seen.npy"
VALIDATION = "validation.parquet"


@dataclass(frozen=True)
class Bundle(Generic[S, C]):
    model: Model[S, C]
    calibration: C
    thresholds: Thresholds


def model_files(folder: Path) -> ModelFiles:
    return ModelFiles(
        spec=folder / "model.json",
        tokenizer=folder / "tokenizer.json",
        graph=folder / "model.onnx",
        lexical=folder / "lexical.npz",
        neighbours=folder / NEIGHBOURS,
        student=folder / STUDENT,
    )


def seal(folder: Path, provenance: dict[str, Any]) -> None:
    """Write the manifest. It comes last, so a half-written folder is no bundle."""
    files = {name: sha256 for name, sha256 in sha256_files(folder).items() if name != MANIFEST}
    write_json(
        folder / MANIFEST, {"format_version": FORMAT_VERSION, "provenance": provenance, "files": files}
    )


def model_digest(folder: Path) -> str:
    """Of all that gives an input its confidence. A new certificate leaves it as it is."""
    files = filter(Path.exists, (*vars(model_files(folder)).values(), folder / CALIBRATION))
    return hashlib.sha256("".join(map(sha256_file, files)).encode()).hexdigest()


def verify(folder: Path) -> dict[str, Any]:
    """Check the format version and every hash, and return the manifest."""
    if not folder.exists():
        raise SortgateError(f"{folder} does not exist. Check the path, or run `dvc repro` or `dvc pull`.")
    if not (folder / MANIFEST).is_file():
        raise SortgateError(f"{folder} is not a bundle: it has no {MANIFEST}. Run `dvc repro` or `dvc pull`.")
    try:
        manifest = read_json(folder / MANIFEST)
        version, hashes = manifest["format_version"], dict(manifest["files"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SortgateError(f"{folder} is damaged: {MANIFEST} cannot be read ({error!r}).") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise SortgateError(
            f"{folder} has format version {version}; this sortgate reads up to {FORMAT_VERSION}. Upgrade it."
        )
    required = {path.name for path in vars(model_files(folder)).values()} | {CALIBRATION, CERTIFICATE}
    required -= {name for name in (NEIGHBOURS, STUDENT) if not (folder / name).exists()}
    for name in sorted(required | set(hashes)):
        if fault := _fault(folder, name, hashes.get(name)):
            raise SortgateError(f"{folder} is damaged: {name} {fault}. Copy or build the bundle again.")
    return manifest


def _fault(folder: Path, name: str, sha256: str | None) -> str | None:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        return "lies outside it"
    if not (folder / name).is_file():
        return "is missing"
    try:
        return None if sha256_file(folder / name) == sha256 else f"does not match its sha256 in {MANIFEST}"
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def training_columns(folder: Path) -> dict[str, str]:
    """The column that held each field in training. It has "title" only if the model reads titles.

    A damaged bundle gives what it can, since each row of a table must still be read to be escalated.
    """
    columns = {}
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        named = read_json(folder / SETTINGS)["dataset"]["columns"]
        columns = {field: str(name) for field, name in named.items() if name}
        title = columns.pop("title", "title")
        if read_json(model_files(folder).spec)["inputs"].get("titles"):
            columns["title"] = title
    return columns


def read_schema(folder: Path) -> Schema:
    """Return the form of a bundle's answers, which a damaged bundle takes to be one class."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, SortgateError):
        spec = read_json(model_files(folder).spec)
        return from_specs(spec["fields"]) if "fields" in spec else Schema.of_kind(spec["kind"])
    return CLASSES


def label_tree(spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each label in model.json with its number of `examples`, and those of its `sublabels`.

    Each of several fields is given as a label, with its values below it.
    """
    if "fields" in spec:
        return _field_tree(spec["answers"])
    return import_module(f"sortgate.runtime.{spec['kind']}").label_tree(spec["labels"])


def _field_tree(answers: list[tuple[dict[str, Any], int]]) -> dict[str, dict[str, Any]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for values, rows in answers:
        for name, value in values.items():
            counts[name].update(
                dict.fromkeys(map(spelt, value if isinstance(value, list) else [value]), rows)
            )
    total = sum(rows for _, rows in answers)
    return {name: {"examples": total, "sublabels": dict(sorted(own.items()))} for name, own in counts.items()}


def read_certificate(folder: Path) -> Certificate:
    return Certificate.from_json(read_json(folder / CERTIFICATE))


def open_bundle(folder: Path, *, lazily: bool = False, embeddings: Embeddings | None = None) -> Bundle:
    """Verify a bundle and load it. A frozen encoder reads and fills `embeddings`.

    `lazily` suits one short run: the encoder is loaded only if an input needs it, and may fail then.
    """
    try:
        hashes, files = verify(folder)["files"], model_files(folder)
        sha256 = hashes[files.graph.name] if lazily or embeddings is not None else None
        model = open_model(files, sha256, lazily=lazily, embeddings=embeddings)
        calibration = model.calibration_from(read_json(folder / CALIBRATION))
        return Bundle(model, calibration, read_certificate(folder).thresholds)
    except SortgateError:
        raise
    except Exception as error:  # onnxruntime and tokenizers raise bare Exception subclasses.
        raise SortgateError(f"{folder} cannot be opened: {error!r}") from error


Files = Mapping[str, bytes]


@dataclass(frozen=True)
class Origin:
    manifest: bytes
    """It holds the sha256 of every other file, so it identifies the bundle."""
    columns: Mapping[str, str]
    """The column that held each field in training."""
    place: Path | Files = field(repr=False)
    """The folder, or the files themselves if they came in a pickle."""

    def files(self) -> Files:
        if not isinstance(self.place, Path):
            return self.place
        files = {MANIFEST: self.manifest}
        for name, sha256 in json.loads(self.manifest)["files"].items():
            with suppress(OSError):
                files[name] = (self.place / name).read_bytes()
            if name not in files or hashlib.sha256(files[name]).hexdigest() != sha256:
                raise SortgateError(
                    f"The gate cannot be pickled: {self.place / name} has changed or gone since it was "
                    "loaded. Load the bundle again."
                )
        return files


def origin_of(folder: Path) -> Origin | None:
    """Call it before opening the bundle. One that is swapped in between then fails to pickle."""
    try:
        return Origin((folder / MANIFEST).read_bytes(), training_columns(folder), folder.resolve())
    except (OSError, ValueError):  # Opening it will say what is wrong.
        return None


@contextmanager
def as_folder(files: Files) -> Iterator[Path]:
    with TemporaryDirectory(prefix="sortgate-") as scratch:
        for name, content in files.items():
            path = Path(scratch, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        yield Path(scratch)
