"""The folder that ships: a model, its calibration and its certificate, each file under a sha256."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sortgate.errors import SortgateError
from sortgate.runtime.decision import Thresholds
from sortgate.runtime.files import read_json, sha256_file, sha256_files, write_json
from sortgate.runtime.model import Calibration, Model, ModelFiles, open_model

FORMAT_VERSION = 1
MANIFEST = "bundle.json"
CALIBRATION = "calibration.json"
CERTIFICATE = "certificate.json"


@dataclass(frozen=True)
class Bundle:
    model: Model
    calibration: Calibration
    thresholds: Thresholds


def model_files(folder: Path) -> ModelFiles:
    return ModelFiles(
        spec=folder / "model.json",
        tokenizer=folder / "tokenizer.json",
        graph=folder / "model.onnx",
        lexical=folder / "lexical.npz",
    )


def seal(folder: Path, provenance: dict[str, Any]) -> None:
    """Write the manifest. It comes last, so a half-written folder is no bundle."""
    files = {name: sha256 for name, sha256 in sha256_files(folder).items() if name != MANIFEST}
    write_json(
        folder / MANIFEST, {"format_version": FORMAT_VERSION, "provenance": provenance, "files": files}
    )


def verify(folder: Path) -> dict[str, Any]:
    """Check the format version and every hash, and return the manifest."""
    if not (folder / MANIFEST).is_file():
        raise SortgateError(f"{folder} is not a bundle: it has no {MANIFEST}. Run `dvc repro` or `dvc pull`.")
    try:
        manifest = read_json(folder / MANIFEST)
        version, hashes = manifest["format_version"], dict(manifest["files"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SortgateError(f"{folder} is damaged: {MANIFEST} cannot be read ({error!r}).") from error
    if version != FORMAT_VERSION:
        raise SortgateError(
            f"{folder} has format version {version}; this sortgate reads {FORMAT_VERSION}. Upgrade sortgate."
        )
    required = {path.name for path in vars(model_files(folder)).values()} | {CALIBRATION, CERTIFICATE}
    for name in sorted(required | set(hashes)):
        if not (folder / name).is_file():
            raise SortgateError(f"{folder} is damaged: {name} is missing.")
        if sha256_file(folder / name) != hashes.get(name):
            raise SortgateError(f"{folder} is damaged: {name} does not match its sha256 in {MANIFEST}.")
    return manifest


def open_bundle(folder: Path) -> Bundle:
    try:
        verify(folder)
        return Bundle(
            model=open_model(model_files(folder)),
            calibration=read_json(folder / CALIBRATION),
            thresholds=Thresholds(**read_json(folder / CERTIFICATE)["thresholds"]),
        )
    except SortgateError:
        raise
    except Exception as error:  # onnxruntime and tokenizers raise bare Exception subclasses.
        raise SortgateError(f"{folder} cannot be opened: {error!r}") from error
