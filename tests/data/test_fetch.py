import base64
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest.mock import create_autospec

import huggingface_hub
import pytest

from sortgate.data.fetch import digest, fetch
from sortgate.data.settings import Pin
from sortgate.errors import SortgateError
from sortgate.runtime.files import visible_files

CONTENT = b"text,label\nroof leak,claim\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()
OTHER_SHA256 = "0" * 64
COMMIT = "c0ffee" + "1" * 34
KEY = "tasks.claims.sources.main"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append(self.path)
        if site.hang_up:
            return
        if site.login and self.headers["Authorization"] != f"Basic {base64.b64encode(site.login).decode()}":
            self.send_error(403)
        elif (body := site.files.get(self.path)) is None:
            self.send_error(404)
        else:
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: site.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    """A web server, which is also the package index."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {"/claims.csv": CONTENT}, []
        server.login = server.cut_at = server.hang_up = None
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    names = ["README.md", "data/train.parquet", "config.json", "model.safetensors", "pytorch_model.bin"]
    write(tmp_path / "snapshot", dict.fromkeys([*names, "tokenizer.json", ".gitattributes"], CONTENT))
    mocks = {
        "snapshot_download": create_autospec(
            huggingface_hub.snapshot_download, return_value=str(tmp_path / "snapshot")
        ),
        "repo_info": create_autospec(huggingface_hub.repo_info, return_value=SimpleNamespace(sha=COMMIT)),
    }
    for name, mock in mocks.items():
        monkeypatch.setattr(huggingface_hub, name, mock)
    return SimpleNamespace(**mocks)


@pytest.fixture
def get(tmp_path, monkeypatch):
    """Fetches a pin, and returns the files that arrived."""
    monkeypatch.setenv("SORTGATE_CACHE", str(tmp_path / "cache"))

    def get(repo_type="dataset", **pin):
        fetch(Pin(**pin), tmp_path / "out", key=KEY, root=tmp_path, repo_type=repo_type)
        return contents(tmp_path / "out")

    return get


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def contents(folder):
    return {name: path.read_bytes() for name, path in visible_files(folder).items()}


def publish(site, project, files):
    site.files |= {f"/files/{name}": content for name, content in files.items()}
    links = "".join(f'<a href="../../files/{name}">{name}</a>' for name in files)
    site.files[f"/simple/{project}/"] = links.encode()


@pytest.fixture(params=["path", "url", "pypi"])
def location(request, tmp_path, site):
    name = "claims-1.0.tar.gz"
    write(tmp_path, {name: CONTENT})
    publish(site, "claims", {name: CONTENT})
    return {request.param: f"{site.url}/files/{name}" if request.param == "url" else name}


def test_pinned_file_arrives_under_its_own_name(get, location):
    assert get(**location, sha256=SHA256.upper()) == {"claims-1.0.tar.gz": CONTENT}


@pytest.mark.parametrize(
    ("sha256", "message"),
    [
        (None, f"{KEY} is not pinned. Add `sha256: {SHA256}`"),
        (OTHER_SHA256, f"{SHA256}, but .*{OTHER_SHA256}"),
    ],
    ids=["missing", "wrong"],
)
def test_missing_or_wrong_hash_stops_with_the_true_one_and_keeps_nothing(
    get, location, tmp_path, sha256, message
):
    with pytest.raises(SortgateError, match=message):
        get(**location, sha256=sha256)
    assert contents(tmp_path / "out") == contents(tmp_path / "cache") == {}


def test_folder_arrives_whole_without_its_hidden_files(get, tmp_path):
    files = {"claim/a.txt": b"a", "invoice/2024/b.txt": b"b"}
    sha256 = digest(write(tmp_path / "docs", files))
    write(tmp_path / "docs", {".DS_Store": b"x", ".git/HEAD": b"x"})
    assert get(path="docs", sha256=sha256) == files


@pytest.mark.parametrize("changed", [{"claim/a.txt": b"b"}, {"invoice/a.txt": b"a"}], ids=["edited", "moved"])
def test_folder_hash_covers_content_and_names(get, tmp_path, changed):
    write(tmp_path / "docs", changed)
    with pytest.raises(SortgateError, match="has sha256"):
        get(path="docs", sha256=digest(write(tmp_path / "before", {"claim/a.txt": b"a"})))


def test_missing_path_names_its_key(get):
    with pytest.raises(SortgateError, match=f"absent.csv does not exist. Correct {KEY}.path"):
        get(path="absent.csv", sha256=SHA256)


def test_empty_folder_is_refused(get, tmp_path):
    folder = write(tmp_path / "docs", {".keep": b""})
    with pytest.raises(SortgateError, match=f"no file to take. Correct {KEY}.path"):
        get(path="docs", sha256=digest(folder))


def test_second_fetch_comes_from_the_cache_unless_that_is_damaged(get, site, tmp_path):
    pin = {"url": f"{site.url}/claims.csv", "sha256": SHA256}
    assert get(**pin) == get(**pin)
    assert len(site.requests) == 1
    [cached] = visible_files(tmp_path / "cache").values()
    cached.write_bytes(b"damaged")
    assert get(**pin) == {"claims.csv": CONTENT}
    assert cached.read_bytes() == CONTENT


def test_interrupted_download_is_not_taken_for_changed_content_and_leaves_nothing(get, site, tmp_path):
    pin = {"url": f"{site.url}/claims.csv", "sha256": SHA256}
    site.cut_at = 5
    with pytest.raises(SortgateError, match="could not be downloaded"):
        get(**pin)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    site.cut_at = None
    assert get(**pin) == {"claims.csv": CONTENT}


def test_absent_url_gives_the_status(get, site):
    with pytest.raises(SortgateError, match=f"{KEY} could not be downloaded.*404"):
        get(url=f"{site.url}/absent.csv", sha256=SHA256)


def test_password_in_a_url_is_sent_and_never_shown(get, site):
    site.login = b"ann:p@ss"
    with pytest.raises(SortgateError, match="403") as refused:
        get(url=site.url.replace("//", "//ann:mistyped@") + "/claims.csv", sha256=SHA256)
    assert "mistyped" not in str(refused.value)
    assert get(url=site.url.replace("//", "//ann:p%40ss@") + "/claims.csv", sha256=SHA256)


@pytest.mark.parametrize(
    ("project", "name"),
    [
        ("claim-data", "claim_data-1.0-py3-none-any.whl"),
        ("claim-data", "claim_data-1.0-cp27-cp27m-win32.whl"),
        ("claim-data", "claim-data-1.0.tar.gz"),
        ("claims-2024", "claims-2024-1.0.zip"),
    ],
)
def test_package_file_is_found_by_its_exact_name_on_any_platform(get, site, project, name):
    publish(site, project, {name.replace("1.0", "2.0"): b"newer", name: CONTENT})
    assert get(pypi=name, sha256=SHA256) == {name: CONTENT}


def test_package_file_that_the_index_lacks_names_its_key(get, site):
    publish(site, "claims", {"claims-2.0.tar.gz": CONTENT})
    with pytest.raises(SortgateError, match=f"lists no file claims-1.0.tar.gz. Correct {KEY}.pypi"):
        get(pypi="claims-1.0.tar.gz", sha256=SHA256)


def test_private_index_gets_its_password_for_the_file_too(get, site, monkeypatch):
    site.login = b"ann:secret"
    monkeypatch.setenv("PIP_INDEX_URL", site.url.replace("//", "//ann:secret@") + "/simple/")
    publish(site, "claims", {"claims-1.0.tar.gz": CONTENT})
    assert get(pypi="claims-1.0.tar.gz", sha256=SHA256)


def test_index_that_does_not_answer_is_an_error_to_read(get, site):
    site.hang_up = True
    with pytest.raises(SortgateError, match="index could not be reached"):
        get(pypi="claims-1.0.tar.gz", sha256=SHA256)


@pytest.mark.parametrize("revision", [None, "main", "v1.0", COMMIT[:7]])
def test_floating_revision_is_refused_with_the_commit_to_pin(get, hub, revision):
    with pytest.raises(SortgateError, match=f"floating revision.*Set {KEY}.revision .* to {COMMIT}"):
        get(hub="acme/claims", revision=revision)
    assert hub.repo_info.call_args.kwargs["revision"] == revision
    hub.snapshot_download.assert_not_called()


def test_floating_revision_is_refused_offline_too(get, hub):
    hub.repo_info.side_effect = ConnectionError("offline")
    with pytest.raises(SortgateError, match=r"floating revision.*full commit hash"):
        get(hub="acme/claims")


def test_hub_data_set_gives_only_the_chosen_files_of_the_pinned_commit(get, hub):
    assert get(hub="acme/claims", revision=COMMIT, files=["data/*"]) == {"data/train.parquet": CONTENT}
    asked = hub.snapshot_download.call_args.kwargs
    assert (asked["repo_type"], asked["revision"], asked["allow_patterns"]) == ("dataset", COMMIT, ["data/*"])


def test_hub_model_comes_without_its_pickles(get, hub):
    files = get("model", hub="acme/encoder", revision=COMMIT)
    assert list(files) == ["config.json", "model.safetensors", "tokenizer.json"]


def test_hub_model_without_safetensors_comes_with_its_pickled_weights(get, hub, tmp_path):
    (tmp_path / "snapshot/model.safetensors").unlink()
    files = get("model", hub="acme/encoder", revision=COMMIT)
    assert list(files) == ["config.json", "pytorch_model.bin", "tokenizer.json"]


def test_hub_pattern_that_matches_nothing_is_refused(get, hub):
    with pytest.raises(SortgateError, match=f"no file to take. Correct {KEY}.files"):
        get(hub="acme/claims", revision=COMMIT, files=["*.csv"])


def test_hub_failure_names_the_repository(get, hub):
    hub.snapshot_download.side_effect = RuntimeError("connection reset")
    with pytest.raises(
        SortgateError, match=f"acme/claims at {COMMIT} could not be fetched: connection reset"
    ):
        get(hub="acme/claims", revision=COMMIT)


def test_hub_progress_stays_out_of_a_log(get, hub, capsys):
    get(hub="acme/claims", revision=COMMIT)
    bar = hub.snapshot_download.call_args.kwargs["tqdm_class"]
    list(bar(range(3), desc="Fetching 3 files"))
    list(bar(range(3), desc="Downloading", unit="B"))
    assert capsys.readouterr().err == ""
