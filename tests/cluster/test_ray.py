"""`predict --engine ray` as a command. Ray is slow to start, so one run is put to several tests."""

import io
import ipaddress
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortgate
from bundles import make_addresses

pytestmark = pytest.mark.xdist_group("ray")
ROWS = 1500
PATIENCE = 300


class Storage(BaseHTTPRequestHandler):
    """Serves one file by ranges."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        first, _, last = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
        body = self.server.content[int(first or 0) : int(last) + 1 if last else None]
        if first:
            self.server.on_read()
        self.send_response(206 if first else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def run(tag_bundle, tmp_path_factory):
    """The default local Ray, reading over HTTP. Its worker is killed as it reads its second piece."""
    folder, content = tmp_path_factory.mktemp("ray"), io.BytesIO()
    texts = [row.text for row in make_addresses(ROWS, 9)]
    table = pa.table({"id": range(ROWS), "text": texts, "ballast": [os.urandom(300) for _ in texts]})
    pq.write_table(table, content)
    seen = SimpleNamespace(table=table, output=folder / "out", killed=None, processes=[])

    def kill_a_worker():
        if seen.killed or not (seen.output / "part-0000000.parquet").exists():
            return
        seen.processes = [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]
        seen.commands, seen.addresses = [], set()
        for process in seen.processes:
            with suppress(psutil.NoSuchProcess):
                seen.commands.append(" ".join(process.cmdline()))
                seen.addresses |= {
                    end.ip for c in process.net_connections() for end in (c.laddr, c.raddr) if end
                }
                if seen.commands[-1].startswith("ray::MapWorker"):
                    seen.killed, seen.environment = process, process.environ()
        seen.killed.kill()

    with ThreadingHTTPServer(("127.0.0.1", 0), Storage) as server:
        server.content, server.on_read = content.getvalue(), kill_a_worker
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/in.parquet"
        arguments = ["predict", tag_bundle, url, "--engine", "ray", "--workers", "1", "--output", seen.output]
        environment = os.environ | {"HOME": str(folder), "RAY_ADDRESS": "127.0.0.1:1", "OMP_NUM_THREADS": "2"}
        with subprocess.Popen(
            [sys.executable, "-m", "sortgate", *arguments], stderr=subprocess.PIPE, text=True, env=environment
        ) as command:
            try:
                seen.said = command.communicate(timeout=PATIENCE)[1]
            finally:
                command.terminate()
                server.shutdown()
    assert command.returncode == 0, seen.said
    return seen


def test_each_row_is_decided_once_though_a_worker_is_killed(run, tag_bundle):
    assert run.killed
    assert pq.read_table(run.output).equals(sortgate.load(tag_bundle).predict_arrow(run.table))
    assert [path.name for path in run.output.iterdir() if path.suffix != ".parquet"] == ["_SUCCESS"]
    accepted = pq.read_table(run.output)["route"].to_pylist().count("accept")
    assert f"{accepted:,} accepted, {ROWS - accepted:,} escalated" in run.said


def test_local_ray_stays_on_loopback_without_the_process_that_probes_the_clouds(run):
    addresses = [ipaddress.ip_address(each.removeprefix("::ffff:")) for each in run.addresses]
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []
    assert any("gcs_server" in command for command in run.commands)
    assert not any("dashboard.py" in command for command in run.commands)


def test_worker_is_held_to_one_thread(run):
    assert run.environment["OMP_NUM_THREADS"] == run.environment["RAYON_NUM_THREADS"] == "1"


def test_local_ray_ends_with_the_command(run):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    assert list(filter(is_alive, psutil.wait_procs(filter(is_alive, run.processes), 30)[1])) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.jsonl --workers 2", "are for --engine ray"),
        ("in.jsonl --address auto", "are for --engine ray"),
        ("in.jsonl --output memory://out.parquet", "Only --engine ray writes to a URL"),
        ("in.jsonl --engine ray", "Name a new one with --output"),
        ("--engine ray --output out", "does not read standard input"),
        ("in.jsonl --engine ray --output out --stdin-format jsonl", "does not read standard input"),
        ("in.jsonl --engine ray --output out --address ray://127.0.0.1:1", "neither HOST:PORT nor auto"),
        ("in.jsonl --engine ray --output out --address 127.0.0.1:{port}", "No Ray cluster answers"),
    ],
)
def test_options_that_do_not_apply_are_refused(cli, tag_bundle, tmp_path, arguments, message):
    (tmp_path / "in.jsonl").touch()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = cli("predict", tag_bundle, *arguments.format(port=deaf.getsockname()[1]).split())
    assert (result.code, message in result.err) == (1, True), result.err
    assert list(tmp_path.glob("out/*")) == []


def test_damaged_bundle_stops_the_run_before_it_starts(cli, damaged_bundle, tmp_path):
    result = cli("predict", damaged_bundle, "in.jsonl", "--engine", "ray", "--output", "out")
    assert (result.code, "is damaged" in result.err, (tmp_path / "out").exists()) == (1, True, False)
