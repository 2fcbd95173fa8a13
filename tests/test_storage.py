import json
from pathlib import Path
from unittest.mock import create_autospec

import huggingface_hub
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry

import sortgate
from bundles import make_rows
from sortgate.runtime.files import sha256_file, sha256_files

TEXTS = [row.text for row in make_rows(20, seed=7)]


class Store(MemoryFileSystem):
    """A remote that records what is written, and can be told to break."""

    protocol = ("store", "hf")

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + path.rpartition("://")[2].strip("/")

    def put_file(self, lpath, rpath, **options):
        content = Store.fault(Path(lpath).name, Path(lpath).read_bytes())
        self.written.append(Path(rpath).name)
        self.pipe_file(rpath, content)


class Buckets(Store):
    """As s3fs does it: a path starts with its bucket, which `makedirs` creates and an upload needs."""

    protocol, root_marker = ("buckets",), ""

    @classmethod
    def _strip_protocol(cls, path):
        return path.rpartition("://")[2].strip("/")

    def exists(self, path):
        return path in self.store or self.visible.get(path, False)

    def makedirs(self, path, exist_ok=False):
        self.visible.setdefault(path.partition("/")[0], True)

    def put_file(self, lpath, rpath, **options):
        if rpath.partition("/")[0] not in self.visible:
            raise FileNotFoundError("The specified bucket does not exist")
        super().put_file(lpath, rpath)


def sound(name, content):
    return content


@pytest.fixture(autouse=True)
def _store(monkeypatch, tmp_path):
    for name, value in {"store": {}, "pseudo_dirs": [""], "written": [], "fault": sound}.items():
        monkeypatch.setattr(Store, name, value, raising=False)
    for protocol in Store.protocol:
        monkeypatch.setitem(_registry, protocol, Store)
    monkeypatch.setenv("SORTGATE_CACHE", str(tmp_path / "cache"))


def decisions(location):
    return sortgate.load(location).predict(TEXTS)


@pytest.mark.parametrize("location", ["a folder/of models", "store://bucket/models/"])
def test_what_is_published_loads_at_its_pin_and_decides_alike(cli, bundle, location):
    pinned = cli("publish", bundle, location).out.strip()
    assert pinned == f"{location.rstrip('/')}@{sha256_file(bundle / 'bundle.json')}"
    assert decisions(pinned) == decisions(bundle)
    assert cli("predict", pinned, stdin=TEXTS[0]).decisions[0]["route"] == decisions(bundle)[0].route
    assert cli("inspect", pinned, "--json").json["sha256"] == pinned[-64:]


def test_the_manifest_is_written_last_and_nothing_twice(cli, bundle):
    for _ in range(2):
        cli("publish", bundle, "store://models")
    assert Store.written[-1] == "bundle.json"
    assert sorted(Store.written) == list(sha256_files(bundle))


def cut_short(name, content):
    if name == "model.onnx":
        raise ConnectionResetError("the line went dead")
    return content


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (cut_short, "the line went dead"),
        (lambda name, content: content[:-1] if name == "lexical.npz" else content, "lexical.npz reads back"),
        (
            lambda name, content: content + b" " if name == "bundle.json" else content,
            "bundle.json reads back",
        ),
    ],
)
def test_a_failed_publish_is_detected_and_leaves_the_earlier_version(cli, bundle, tag_bundle, fault, cause):
    earlier = cli("publish", tag_bundle, "store://models").out.strip()
    Store.fault = fault
    failed = cli("publish", bundle, "store://models")
    assert (failed.code, failed.out) == (1, "")
    assert cause in failed.err
    with pytest.raises(sortgate.SortgateError, match=r"cut short|damaged"):
        sortgate.load(f"store://models@{sha256_file(bundle / 'bundle.json')}")
    assert decisions(earlier) == decisions(tag_bundle)

    Store.fault = sound
    assert decisions(cli("publish", bundle, "store://models").out.strip()) == decisions(bundle)


def test_a_file_that_rots_later_is_refused_and_every_input_escalates(cli, bundle, tmp_path):
    pinned = cli("publish", bundle, "store://models").out.strip()
    Store().pipe_file(f"/models/{pinned[-64:]}/certificate.json", b"{}")
    result = cli("predict", pinned, stdin=TEXTS[0])
    assert (result.code, result.decisions[0]["reasons"]) == (1, ["bundle_unavailable"])
    assert "certificate.json has another sha256" in result.err
    assert list((tmp_path / "cache/bundles").iterdir()) == []


def test_a_download_is_cached_and_a_damaged_cache_mended(cli, bundle, tmp_path):
    pinned = cli("publish", bundle, "store://models").out.strip()
    sortgate.load(pinned)
    (tmp_path / "cache/bundles" / pinned[-64:] / "model.onnx").write_bytes(b"")
    sortgate.load(pinned)
    Store.store.clear()
    assert decisions(pinned) == decisions(bundle)


def test_another_sound_bundle_under_the_pin_is_refused(cli, bundle, tag_bundle):
    wanted, other = (cli("publish", folder, "models").out.strip()[-64:] for folder in (bundle, tag_bundle))
    Path("models", wanted).rename("elsewhere")
    Path("models", other).rename(Path("models", wanted))
    with pytest.raises(sortgate.SortgateError, match="has another sha256"):
        sortgate.load(f"models@{wanted}")


@pytest.mark.parametrize("location", ["store://me:secret@models", "store://models@main"])
def test_a_floating_location_is_refused_and_no_login_repeated(location):
    with pytest.raises(sortgate.SortgateError, match="is not pinned") as refusal:
        sortgate.load(location)
    assert "secret" not in str(refusal.value)


def test_a_damaged_bundle_or_another_folder_is_not_published(cli, damaged_bundle, tmp_path):
    assert "model.onnx does not match" in cli("publish", damaged_bundle, "store://models").err
    assert "is neither" in cli("publish", tmp_path, "store://models").err
    assert Store.written == []


def test_a_data_set_goes_to_a_private_hub_repository_with_its_manifest(cli, monkeypatch):
    monkeypatch.setattr(
        huggingface_hub, "create_repo", create := create_autospec(huggingface_hub.create_repo)
    )
    (dataset := Path("data/claims/dataset")).mkdir(parents=True)
    (dataset / "train.parquet").write_bytes(b"rows")
    Path("data/claims/manifest.json").write_text(json.dumps({"files": sha256_files(dataset)}))
    assert cli("publish", dataset, "hf://datasets/acme/claims").code == 0
    assert Store.written == ["train.parquet", "manifest.json"]
    create.assert_called_once_with("acme/claims", repo_type="dataset", private=True, exist_ok=True)

    (dataset / "train.parquet").write_bytes(b"edited")
    assert "not the file that its manifest lists" in cli("publish", dataset, "hf://datasets/acme/claims").err


def test_a_data_set_keeps_its_folder_of_shards(cli):
    (dataset := Path("data/claims/dataset")).joinpath("unlabelled").mkdir(parents=True)
    for name in ("train.parquet", "unlabelled/00000.parquet"):
        (dataset / name).write_text(name)
    manifest = Path("data/claims/manifest.json")
    manifest.write_text(json.dumps({"files": sha256_files(dataset)}))
    assert cli("publish", dataset, "shelf").code == 0
    [published] = Path("shelf").iterdir()
    assert sha256_files(published).keys() == {*json.loads(manifest.read_text())["files"], "manifest.json"}


def test_a_mistyped_bucket_is_not_created_and_one_that_the_login_cannot_see_is_written(
    cli, bundle, monkeypatch
):
    monkeypatch.setitem(_registry, "buckets", Buckets)
    monkeypatch.setattr(Buckets, "visible", {"models": True, "theirs": False}, raising=False)
    assert 'no bucket "modles"' in cli("publish", bundle, "buckets://modles/claims").err
    assert (list(Buckets.visible), Store.written) == (["models", "theirs"], [])
    for bucket in Buckets.visible:
        assert cli("publish", bundle, f"buckets://{bucket}/claims").code == 0


def test_a_url_that_lacks_a_slash_makes_no_folder(cli, bundle):
    assert "one slash" in cli("publish", bundle, "s3:/bucket/models").err
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("path", "repository"),
    [
        ("acme/claims", "acme/claims"),
        ("models/acme/claims", "acme/claims"),
        ("models/acme/claims/nightly", "acme/claims"),
        ("models-r-us/claims", "models-r-us/claims"),
        *(
            (path, None)
            for path in ("models/claims", "datasets/claims", "dataset/a/b", "spaces/a/b", "claims")
        ),
    ],
)
def test_a_hub_location_creates_the_repository_that_it_names_or_none(
    cli, bundle, monkeypatch, path, repository
):
    monkeypatch.setattr(
        huggingface_hub, "create_repo", create := create_autospec(huggingface_hub.create_repo)
    )
    result = cli("publish", bundle, f"hf://{path}")
    if repository:
        create.assert_called_once_with(repository, repo_type="model", private=True, exist_ok=True)
        assert all(name.startswith(f"/{repository}/") for name in Store.store)
        assert decisions(result.out.strip()) == decisions(bundle)
    else:
        assert ("is not of the form" in result.err, create.called, Store.written) == (True, False, [])
