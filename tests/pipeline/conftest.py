"""The installed wheel, and the workspaces that real DVC runs build with it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from installs import build_wheel, install
from own_data import messages, write_csv, write_spans, write_tree


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def wheel(home):
    return build_wheel(home)


@pytest.fixture(scope="session")
def full(wheel, home):
    return install(wheel, home / "full", "train")


@pytest.fixture(scope="session")
def base(wheel, home):
    return install(wheel, home / "base")


def shrink(params: Path, epochs: int, fuse: bool) -> None:
    """To an encoder that needs no download, and trains in a moment."""
    yaml = YAML()
    content = yaml.load(params)
    for task in content["tasks"].values():
        task["encoder"] = {"pin": None, "layers": 1, "width": 32}
        task["finetune"].update(epochs=epochs, learning_rate=0.003, freeze_embeddings=False)
        task["calibrate"]["fuse"] = fuse
    yaml.dump(content, params)


@pytest.fixture(scope="session")
def runs(full, home):
    """What DVC printed, by step. The two workspaces are built side by side, as imports take most time."""

    def build(workspace, *sources, epochs=2, fuse=True):
        for source in sources:
            full.run("sortgate", "init", workspace, "--from", source, cwd=home)
        shrink(home / workspace / "params.yaml", epochs, fuse)
        return full.run("dvc", "repro", cwd=home / workspace).stdout

    def build_and_experiment():
        cwd = home / "one"
        table = write_csv(home / "claims.csv", messages(400), text="Body")
        # Undertrained, and without the lexical model's help, so that a longer arm is better.
        printed = {"first": build("one", table, epochs=1, fuse=False)}
        printed["second"] = full.run("dvc", "repro", cwd=cwd).stdout
        full.run("git", "add", "--all", cwd=cwd)
        full.run("git", "commit", "--message", "Train", cwd=cwd)
        return printed | {
            "experiment": full.run("dvc", "exp", "run", "-n", "better", "-S", "epochs=4", cwd=cwd).stdout
        }

    tree, spans = write_tree(home / "letters", messages(60)), write_spans(home / "addresses.jsonl", 400)
    with ThreadPoolExecutor() as pool:
        one, two = pool.submit(build_and_experiment), pool.submit(build, "two", tree, spans)
    return one.result() | {"two tasks": two.result()}
