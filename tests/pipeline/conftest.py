"""The installed wheel, and the workspaces that real DVC runs build with it."""

import pytest

from installs import build_wheel, build_workspace, install
from own_data import messages, write_csv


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


@pytest.fixture(scope="session")
def runs(full, home):
    """What DVC printed in the workspace `one`, by step."""
    cwd, table = home / "one", write_csv(home / "claims.csv", messages(400), text="Body")
    full.run("sortgate", "init", cwd.name, "--from", table, cwd=home)
    # Undertrained, and without the lexical model's help, so that a longer arm is better.
    printed = {"first": build_workspace(full, cwd, epochs=1, fuse=False)}
    printed["second"] = full.run("dvc", "repro", cwd=cwd).stdout
    full.run("git", "add", "--all", cwd=cwd)
    full.run("git", "commit", "--message", "Train", cwd=cwd)
    printed["experiment"] = full.run("dvc", "exp", "run", "-n", "better", "-S", "epochs=4", cwd=cwd).stdout
    return printed
