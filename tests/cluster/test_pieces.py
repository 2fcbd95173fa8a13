"""What the workers of `predict --engine ray` do, here in one process and with tiny pieces."""

import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortgate
from bundles import make_addresses
from sortgate import SortgateError
from sortgate.cluster.engine import MOST_DEATHS, Receipt, claimed, write_part
from sortgate.cluster.pieces import cut, list_files
from sortgate.inputs.deciding import bundle_columns

TEXTS = [row.text for row in make_addresses(40, 9)]
LINES = [json.dumps({"text": text}) for text in TEXTS]
MIXED = [json.dumps({"ID": [1, None, "2", " x "][n % 4], "Text": text}) for n, text in enumerate(TEXTS)]
BAD = ["oops", "[1]", '{"id": "k"}', '{"text": null}', '{"text": ["a"]}', '{"text": 7, "id": [1]}'] * 9
FILES = {
    "no-ids.jsonl": "\n".join(LINES).encode(),
    "some-ids.ndjson": "\n".join(MIXED).encode(),
    "blanks.jsonl": ("\ufeff\r\n" + "\r\n \u2003\r\n".join(LINES) + "\n" * 300).encode(),
    "returns.jsonl": "\n".join(map("\r".join, zip(LINES, MIXED, strict=True))).encode(),
    "bad-rows.jsonl": "\n".join(LINES[:9] + BAD + LINES).encode(),
    "studio.jsonl": "\n".join(f'{{"data": {line}}}' for line in LINES).encode(),
    "not-studio.jsonl": "\n".join([LINES[0], *(f'{{"data": {line}}}' for line in LINES)]).encode(),
}
UNCUT = {
    "wide.jsonl": "\n".join(LINES).encode("utf-16"),
    "packed.jsonl.gz": gzip.compress(FILES["no-ids.jsonl"]),
    "empty.jsonl": b"",
    "fenced.jsonl": "\n".join(["```", *LINES, *["```"] * 99]).encode(),
}


@pytest.fixture
def work(cli, tag_bundle):
    gate = sortgate.load(tag_bundle)

    def run(*inputs, output="out", between=lambda folder: None, **given):
        columns, total = bundle_columns(tag_bundle, {"text": None, "id": None} | given), Receipt()
        with claimed(output) as folder:
            pieces = [piece for file in list_files(inputs, print) for piece in cut(file, columns, 150)]
            between(folder)
            for number, piece in [*enumerate(pieces), (0, pieces[0])]:  # As after a worker's death.
                total.add(write_part(gate, number, piece, columns, folder))
            folder.finish(total.sizes)
        return total

    return run


@pytest.fixture
def agrees(cli, tag_bundle):
    def check(*arguments):
        cli("predict", tag_bundle, *arguments, "--output", "plain.parquet")
        expected = pq.read_table("plain.parquet")
        assert pq.read_table("out", columns=expected.column_names).to_pylist() == expected.to_pylist()

    return check


def write(name, content=FILES["no-ids.jsonl"]):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return name


@pytest.mark.parametrize("name", FILES | UNCUT)
def test_pieces_of_json_lines_give_the_decisions_and_ids_of_the_whole(work, agrees, name):
    assert (len(work(write(name, (FILES | UNCUT)[name])).sizes) > 5) == (name in FILES)
    agrees(name)


@pytest.mark.parametrize(("rows", "group"), [(0, 1), (40, 7), (600, 600)])
def test_pieces_of_parquet_give_the_decisions_and_ids_of_the_whole(work, agrees, rows, group):
    keys = pa.array([n // 2 if n % 3 else None for n in range(rows)], pa.int64())
    table = pa.table({"key": keys, "Body": pa.array(([None, *TEXTS] * 15)[:rows], pa.string())})
    pq.write_table(table, "in.parquet", row_group_size=group)
    assert (len(work("in.parquet", text="body", id="key").sizes) > 5) == (rows > 0)
    agrees("in.parquet", "--text-column", "body", "--id-column", "key")


@pytest.mark.parametrize("inputs", [["in"], ["./in/", "c.jsonl"]])
def test_ids_from_several_files_are_those_of_plain_predict(work, agrees, inputs, capsys):
    for name in ("in/a/b.jsonl", "in/a.jsonl", "in/_b.jsonl", "in/.hidden.jsonl", "c.jsonl"):
        write(name, "\n".join(LINES[:5]).encode())
    Path("in/link").symlink_to("a")
    work(*inputs)
    assert ".hidden.jsonl" in capsys.readouterr().out
    agrees(*inputs)


def test_finished_folder_is_an_input_to_another_run(work):
    work(write("in.jsonl"))
    assert work("out", output="again", text="route").tally.routes.total() > len(TEXTS)


def test_bad_row_is_named_by_its_line_in_the_file(work):
    receipt = work(write("in.jsonl", "\n\n".join([*LINES, "oops"]).encode()))
    assert receipt.faults == ["in.jsonl line 81: The line is not JSON (Expecting value)."]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.jsonl",
            FILES["no-ids.jsonl"] + b'\n{"text": "\xe9"}',
            "a.jsonl line 41: .* UTF-8 text at line 41",
        ),
        ("a.jsonl", FILES["no-ids.jsonl"] + b'{"text": "a"}', "a.jsonl line 40: .*Extra data"),
        ("a.jsonl", b'{"body": "a"}', 'a.jsonl has no column "text" .* --text-column'),
        ("a.jsonl.gz", UNCUT["packed.jsonl.gz"][:-9], "a.jsonl.gz cannot be read"),
        ("a.jsonl", b'[\n{"text": "a"}]', "a.jsonl is a JSON array"),
        ("a.parquet", b"PAR1", "a.parquet cannot be read"),
        ("a.csv", b"text\na", "a.csv is not a .parquet or .jsonl file"),
    ],
    ids=["encoding", "joined", "column", "cut-short", "array", "damaged", "format"],
)
def test_bad_file_is_named_and_the_folder_is_not_finished(work, name, content, message):
    write(f"in/{name}", content)
    with pytest.raises(SortgateError, match=f"in/{message}"):
        work("in")
    assert not Path("out/_SUCCESS").exists()


def test_input_that_is_missing_or_repeated_is_refused_and_the_folder_stays_free(work):
    with pytest.raises(SortgateError, match=r"gone\.jsonl does not exist"):
        work("gone.jsonl")
    with pytest.raises(SortgateError, match="among the inputs twice"):
        work(write("in/a.jsonl"), "in")
    work("in")


def test_folder_of_a_run_that_stopped_can_be_neither_read_nor_used(work):
    with pytest.raises(SortgateError, match=r"in\.jsonl changed while"):
        work(write("in.jsonl"), between=lambda _: write("in.jsonl", "\n".join(LINES[:20]).encode()))
    assert Path("out/part-0000001.parquet").exists()
    with pytest.raises(pa.ArrowInvalid, match="UNFINISHED"):
        pq.read_table("out")
    with pytest.raises(SortgateError, match="holds a run that has not finished"):
        work("in.jsonl")


def test_finished_folder_and_a_file_are_refused_as_output(work):
    work(write("in.jsonl"))
    before = sorted(Path("out").iterdir())
    for output, message in (("out", "is not empty"), ("in.jsonl", "is a file")):
        with pytest.raises(SortgateError, match=message):
            work("in.jsonl", output=output)
    assert sorted(Path("out").iterdir()) == before
    assert before[0].name == "_SUCCESS"


@pytest.mark.parametrize(
    ("name", "message"), [("UNFINISHED.parquet", "lacks this run's"), ("part-9.parquet", "not as this run")]
)
def test_run_does_not_finish_a_folder_that_another_wrote_in(work, name, message):
    with pytest.raises(SortgateError, match=message):
        work(write("in.jsonl"), between=lambda _: write(f"out/{name}"))
    assert Path("out/UNFINISHED.parquet").exists()


def test_piece_on_which_workers_keep_dying_stops_the_run(work):
    def deaths(count):
        return lambda folder: [folder.begin("part-0000001.parquet") for _ in range(count)]

    work(write("in.jsonl"), between=deaths(MOST_DEATHS - 1))
    with pytest.raises(SortgateError, match=r"workers died on in\.jsonl, at row \d+"):
        work("in.jsonl", output="again", between=deaths(MOST_DEATHS))


def test_storage_without_real_folders_is_read_and_written(work, tmp_path):
    import fsspec

    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.pipe_file(f"{root}/in/a.jsonl", FILES["no-ids.jsonl"])
    work(f"{root}/in", output=f"{root}/out")
    ids = pq.read_table(f"/{tmp_path.name}/out", filesystem=memory)["id"].to_pylist()
    assert ids == [f"a.jsonl:{number}" for number in range(1, 41)]
