"""sortgate as a user has it: the wheel in a clean virtual environment, away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from ruamel.yaml import YAML

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Install:
    folder: Path

    def run(self, *command: str | Path, cwd: Path, succeeds: bool = True) -> subprocess.CompletedProcess[str]:
        """With the environment activated, a home of its own, and the Hub out of reach."""
        environment = {
            "PATH": os.pathsep.join([str(self.folder / "bin"), *_path_outside_venv()]),
            "HOME": str(self.folder),
            "GIT_CONFIG_NOSYSTEM": "1",
            "DVC_SITE_CACHE_DIR": str(self.folder / "dvc"),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "COLUMNS": "200",
        }
        result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        said = result.stdout + result.stderr
        assert (result.returncode == 0) == succeeds, said
        assert "Traceback" not in said, said
        return result

    def predict(self, bundle: Path, *inputs: Path) -> list[dict]:
        printed = self.run("sortgate", "predict", bundle, *inputs, cwd=bundle.parent).stdout
        return [json.loads(line) for line in printed.splitlines()]


def build_wheel(folder: Path) -> Path:
    return Path(next(WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])))


def install(wheel: Path, folder: Path, extra: str = "") -> Install:
    """pip installs the wheel. What its metadata requires, and no more, is linked from this environment."""
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", "--no-index", wheel], check=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    [sortgate] = metadata.distributions(name="sortgate", path=[str(site)])

    for package in _required(sortgate, extra):
        for name in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
            if not (site / name).exists():  # Namespace packages share a folder.
                (site / name).symlink_to(Path(str(package.locate_file(name))))
    if (site / "dvc").exists():
        (folder / "bin" / "dvc").write_text(f'#!/bin/sh\nexec "{python}" -m dvc "$@"\n')
        (folder / "bin" / "dvc").chmod(0o755)
    (folder / ".gitconfig").write_text("[user]\nname = A User\nemail = user@example.com\n")
    return Install(folder)


def build_workspace(full: Install, folder: Path, epochs: int = 2, fuse: bool = True) -> str:
    """Train with an encoder that needs no download, and return what DVC printed."""
    yaml = YAML()
    params = yaml.load(folder / "params.yaml")
    for task in params["tasks"].values():
        task["encoder"] = {"pin": None, "layers": 1, "width": 32}
        if not task["dataset"].get("fields"):
            task["finetune"].update(epochs=epochs, learning_rate=0.003, freeze_embeddings=False)
        task["calibrate"]["fuse"] = fuse
        if not fuse:  # The plain recipe, in which the encoder is all that there is.
            task["finetune"].update(probe=False, max_steps=None)
            task["dataset"]["split"].update(train=0.55, validation=0.1, certification=0.2, test=0.15)
            task["sweep"].update(risk_budget=0.1, ceiling_ratio=1)
    yaml.dump(params, folder / "params.yaml")
    return full.run("dvc", "repro", cwd=folder).stdout


def _required(sortgate: metadata.Distribution, extra: str) -> list[metadata.Distribution]:
    packages, seen, pending = {"sortgate": sortgate}, set(), [("sortgate", extra)]
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        name, wanted = item
        package = packages.get(name) or packages.setdefault(name, metadata.distribution(name))
        for requirement in map(Requirement, package.requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": wanted}):
                pending += [(requirement.name, each) for each in requirement.extras or [""]]
    return [package for name, package in packages.items() if name != "sortgate"]


def _path_outside_venv() -> list[str]:
    inside = sys.prefix != sys.base_prefix
    return [entry for entry in os.get_exec_path() if not (inside and Path(entry).is_relative_to(sys.prefix))]
