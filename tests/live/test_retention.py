"""A text is planted and then erased, and every byte that we may have written is searched for it."""

import io
import os
import random
import shutil
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
import pytest

import sortgate
from lives import add_version, configure, deployment, feed, logged, make_task
from own_data import TOPICS, messages
from sortgate.live import lifecycle, retention, scrub
from sortgate.live.learn import learn
from sortgate.live.status import read_status
from sortgate.project.tools import dvc, git

NAMES = [name for _, name in TOPICS]
PIPELINE = """
stages:
  sources:
    cmd: mkdir -p data/t/sources/log && cp people.txt data/t/sources && cp live/t/*.parquet data/t/sources/log
    deps: [live/t/snapshot.parquet]
    outs: [data/t/sources]
  dataset:
    cmd: mkdir data/t/dataset && cd data/t/dataset && echo > labels && cat ../sources/log/* labels > train
    deps: [data/t/sources]
    outs: [data/t/dataset]
  report:
    cmd: mkdir data/t/report && cp quote.txt data/t/report && rm quote.txt && cp -r ../bundle data/t/bundle
    deps: [data/t/dataset]
    outs: [data/t/report, data/t/bundle]
artifacts:
  "t": {type: model, path: data/t/bundle}
"""


def topic(text):
    return next(name for (_, name), words in TOPICS.items() if set(words.split()) & set(text.split()))


@pytest.fixture
def secret():
    return f"Zebulon{uuid.uuid4().hex}"


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(scrub, "READERS_SECONDS", 0.2)


def holders(secret, *folders):
    """Return the files that hold the secret, as it is or inside Parquet."""
    found = []
    for file in (path for folder in folders for path in Path(folder).rglob("*") if path.is_file()):
        content = file.read_bytes()
        if content.startswith(b"PAR1"):
            content = str(pq.read_table(io.BytesIO(content.rstrip())).to_pylist()).encode()
        if secret.encode() in content:
            found.append(file)
    return found


def plant(task, secret):
    """Log it as a short text, twice, and in a text that is too long for one page. Return those requests."""
    long = " ".join(f"{secret} {random.Random(n).randbytes(150).hex()}" for n in range(40))
    others = [f"letter {number}" for number in range(150)]
    answers = feed(task, [f"!{secret}", *others, long]) + feed(task, [f"!{secret}"])
    return [answers[0].request_id, answers[-2].request_id]


@pytest.fixture
def own_server():
    """The URL and folder of a PostgreSQL that no other test writes to, so that its files can be searched."""
    from benchmarks.postgresql import Server, programs

    if not programs():
        pytest.skip("PostgreSQL is not installed.")
    with Server(fsync=False, segment_megabytes=1) as server:
        yield server


@pytest.mark.parametrize("command", ["forget", "prune"])
def test_no_byte_is_left_in_sqlite_or_in_what_learn_left(cli, secret, command):
    task = make_task(Path.cwd())
    requests = plant(task, secret)
    for name in ("learn.log", "embeddings.npz", ".embeddings.npz.x", ".snapshot.parquet", "scratch/a/b"):
        (task.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (task.folder / name).write_text(secret)
    assert len(holders(secret, ".")) > 5
    done = cli("log", command, *(requests if command == "forget" else ["--days", 0]))
    assert (done.code, holders(secret, ".")) == (0, [])
    assert sum(row.text is not None for row in logged(task)) == (150 if command == "forget" else 0)
    assert read_status(task).answered["teacher"] == 153


def test_open_reader_of_sqlite_is_named_and_a_second_run_finishes(cli, secret):
    requests = plant(task := make_task(Path.cwd()), secret)
    with closing(sqlite3.connect(task.folder / "log.sqlite")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM sortgate_requests").fetchall()
        blocked = cli("log", "forget", *requests)
        assert (blocked.code, "another program is reading" in blocked.err) == (1, True)
        reader.rollback()
        assert cli("log", "forget", *requests).code == 0
        assert holders(secret, ".") == []


def test_no_byte_is_left_in_postgresql_or_the_place_is_named(cli, secret, own_server):
    with psycopg.connect(own_server.url, autocommit=True) as admin:
        admin.execute("CREATE ROLE app LOGIN")
        admin.execute("CREATE DATABASE log OWNER app")
    url = own_server.url.removesuffix("postgres") + "log"
    task = make_task(Path.cwd(), log=url.replace("postgres@", "app@"))
    requests = plant(task, secret)
    with psycopg.connect(url, autocommit=True) as admin:  # As in a log of an earlier release.
        admin.execute("ALTER TABLE sortgate_requests ALTER text SET STATISTICS 10; ANALYZE")
        admin.execute("ALTER TABLE sortgate_requests ALTER text SET STATISTICS 0")
        admin.execute("CHECKPOINT")
    assert (
        len(holders(secret, own_server.folder / "base")) == 3
    )  # The table, its long values, the statistics.

    with psycopg.connect(url) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        assert f"is open (process {reader.info.backend_pid})" in cli("log", "forget", *requests).err
    as_owner = cli("log", "forget", *requests)
    assert (as_owner.code, "in pg_wal" in as_owner.err) == (1, True)
    assert {file.parent.name for file in holders(secret, ".", own_server.folder)} == {"pg_wal"}
    configure(Path.cwd(), log=url)
    assert cli("log", "forget", *requests).code == 0
    assert holders(secret, ".", own_server.folder) == []

    plant(task, secret)
    assert cli("log", "prune", "--days", 0).code == 0
    assert holders(secret, ".", own_server.folder) == []


def test_pipelines_copies_go_and_its_model_and_peoples_data_stay(cli, secret, bundle, monkeypatch):
    shutil.copytree(bundle, "bundle")
    requests = plant(task := make_task(Path("workspace").absolute()), secret)
    monkeypatch.chdir(task.workspace)
    git("init")
    for name, text in {"dvc.yaml": PIPELINE, "people.txt": "Ours.", "quote.txt": secret}.items():
        Path(name).write_text(text)
    Path(".dvc").mkdir()
    Path(".dvc/config").write_text("[core]\n    analytics = false\n    check_update = false\n")
    assert cli("log", "pin").code == 0
    dvc("repro")
    assert len(holders(secret, "data")) == len(holders(secret, ".dvc/cache")) == 3
    pinned, cached = Path("params.yaml").read_text(), {*Path(".dvc/cache").rglob("*")}

    assert cli("log", "prune", "--days", 1).code == 0
    assert len(holders(secret, "data")) == 3
    done = cli("log", "forget", *requests)
    assert (done.code, holders(secret, ".")) == (1, [])
    assert f"{task.pipeline_bundle}, which holds no text but may have learnt" in done.err
    assert sortgate.load("data/t/bundle").predict(["a letter"])
    assert len(cached - {*Path(".dvc/cache").rglob("*")}) == 4  # Those three, and the data set's labels.
    assert Path("params.yaml").read_text() != pinned
    assert pq.read_metadata(task.folder / "snapshot.parquet").num_rows == 150


def test_forget_trains_again_and_deletes_the_versions_that_learnt_it(cli, secret, bundle, tiny_encoder):
    texts = [row["text"] for row in messages(250)]
    task = make_task(Path.cwd(), NAMES, learn={"store": "shared"})
    feed(task, texts[:240], topic)
    add_version(task, bundle)
    [planted] = feed(task, [f"{texts[240]} {secret}"], topic)
    assert "It trained on 241 answers" in learn(task, force=True)
    learnt = Path(deployment(task).serving.location.replace("@", os.sep))

    done = cli("log", "forget", planted.request_id)
    assert (done.code, holders(secret, ".")) == (0, [])
    assert "Version 3 is in service. It trained on 240 answers." in done.err
    assert sorted(path.name for path in task.folder.glob("versions/*")) == ["1", "3"]
    assert (learnt.exists(), len([*Path("shared").iterdir()])) == (False, 2)
    assert "then forgotten" in cli("rollback", 2).err


def test_version_that_cannot_be_replaced_is_named_until_it_is_stopped(cli, bundle):
    feed(task := make_task(Path.cwd()), ["a letter"])
    add_version(task, bundle)
    done = cli("log", "forget", 1)
    assert (done.code, "Version 1, which learnt from it and is in service" in done.err) == (1, True)
    assert [problem.kind for problem in read_status(task).problems] == ["forgotten_text_served"]
    cli("stop")
    assert cli("log", "forget", 1).code == 0
    assert not (task.folder / "versions/1").exists()


def test_training_that_a_forget_overtook_never_serves(tmp_path, bundle):
    feed(task := make_task(tmp_path), ["a letter"])
    before = deployment(task)
    retention.blank_rows(task, [1])
    version = lifecycle.Version(fingerprint=task.fingerprint, model="m", last_request=1, trained_rows=1)
    assert lifecycle.add_learnt(task, version, bundle, before, "").state == "abandoned"
    assert deployment(task).serving is None


def test_another_machine_deletes_its_copies_too(served):
    served.embeddings_file.write_text("vectors")
    add_version(served, served.folder / "versions/1")
    lifecycle.roll_back(served, 1)
    retention.blank_rows(served, [1])
    feed(served, ["a letter"])
    assert not served.embeddings_file.exists()
    assert [path.name for path in served.folder.glob("versions/*")] == ["1"]
