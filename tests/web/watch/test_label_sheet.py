import csv
import json
import shutil
import subprocess
import unicodedata
import warnings
from pathlib import Path

import pytest

from lives import truth
from sortgate.live import retention
from sortgate.live.spot_check import Sampler

LETTER = {"label": "letter", "sublabel": None}
AWKWARD = ["@Zoé lives in Besançon", "-5 °C,\r\nin  Zürich", "'=quoted' 😀 Köln", "=1+1 in Århus"]
"""Each ends in a town."""


@pytest.fixture
def imported(cli):
    def run(text):
        Path("in.csv").write_text(text, "utf-8")
        return cli("labels", "import", "in.csv")

    return run


def read_sheet(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_sheet(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def last_word(text, label="cité"):
    return [[text.rindex(" ") + 1, len(text), label]]


@pytest.fixture
def towns(new_life):
    """A log of the awkward texts, each with its town as a fix."""
    life = new_life({"spans": ["cité", "État"]})
    for request, text in zip(life.route(AWKWARD, lambda _: []), AWKWARD, strict=True):
        life.client().post(f"fix/label/{request}", json={"answer": {"spans": last_word(text)}})
    return life


def spans_of(life):
    return [life.given("fix")[request]["spans"] for request in range(1, len(AWKWARD) + 1)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(("kind", "field"), [("classifier", "label"), ("tagger", "spans")])
def test_export_comes_back_unchanged_and_can_be_written_again(request, cli, kind, field, suffix):
    life = request.getfixturevalue(kind)
    client = life.client()
    for id in (1, 2, 3):
        assert client.post(f"fix/label/{id}", json={"answer": {field: truth(life.row(id).text)}}).is_success
    client.post("fix/skip/4")
    assert "6 rows" in cli("labels", "export", f"out.{suffix}", "--unlabelled", "2").out
    assert (
        "0 labels; 3 were there already, and 3 rows had none" in cli("labels", "import", f"out.{suffix}").out
    )
    client.post("fix/undo/1")
    assert "3 rows" in cli("labels", "export", f"out.{suffix}").out


def test_table_cannot_pose_as_the_random_sample(classifier, cli, imported):
    with classifier.task.log.read() as connection:
        drawn = Sampler(classifier.task.fingerprint).pool(connection, ()).upcoming(())[:20]
    said = imported("request_id,queue,label\n" + "".join(f"{id},check,letter\n" for id in drawn)).out
    assert "do not count in the spot check" in said
    assert classifier.given("fix") == dict.fromkeys(drawn, LETTER)
    assert "Wrote 0 rows" in cli("labels", "export", "checks.csv", "--spot-check").out


def test_empty_list_of_spans_is_a_label_and_an_empty_cell_is_none(tagger, imported):
    imported("request_id,spans\n1,[]\n2,\n3,\"[(0, 5, 'number')]\"\n")
    assert tagger.given("fix") == {1: {"spans": []}, 3: {"spans": [[0, 5, "number"]]}}


def test_every_bad_row_is_named_with_its_value_and_nothing_is_imported(classifier, imported):
    retention.blank_rows(classifier.task, [3])
    rows = ["1,letter,", "2,memo,", "999,letter,", "3,letter,", "1,invoice,", "1.5,letter,", "5,letter,Hello"]
    error = imported("\n".join(["request_id,label,text", *rows])).err
    for cause in (
        "6 of the rows of in.csv cannot be used. Nothing was imported.",
        'row 3: "memo" is no label',
        "row 4: The log has no request 999",
        "row 5: The log has no text of request 3",
        'row 6: Request 1 has "invoice" here, and "letter" in row 2',
        'row 7: Its request_id is no whole number: "1.5"',
        f'row 8: Its text is "Hello", but that of request 5 is "{classifier.row(5).text[:20]}',
    ):
        assert cause in error
    assert not classifier.given("fix")


def test_numbers_are_read_as_pandas_and_spreadsheets_respell_them(new_life, imported):
    life = new_life(["1", "007"])
    life.route(["0042", "b"], lambda _: "1")
    assert imported("request_id,text,label\n1.0,42,1.0\n2.00,,7\n").code == 0
    assert {id: fix["label"] for id, fix in life.given("fix").items()} == {1: "1", 2: "007"}


def test_formulas_stay_text_in_a_spreadsheet_and_still_come_back(new_life, cli, imported):
    life = new_life(["-1", "+1"])
    life.route(["=1+1"], lambda _: "+1")
    imported("request_id,label\n1,-1\n")
    cli("labels", "export", "out.csv")
    [row] = read_sheet("out.csv")
    assert (row["text"], row["label"]) == ("'=1+1", "'-1")
    assert "1 were there already" in cli("labels", "import", "out.csv").out


def test_offsets_index_the_text_in_the_sheet_both_ways(towns, cli):
    cli("labels", "export", "out.csv")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfrequest_id")
    rows = read_sheet("out.csv")
    for row in rows:
        [span] = json.loads(row["spans"])
        assert row["text"][span["start"] : span["end"]] == span["text"] == row["text"].split()[-1]
        row["text"] = unicodedata.normalize("NFD", row["text"].replace("\r\n", "\n"))
        row["spans"] = json.dumps(last_word(row["text"], "État"))
    write_sheet("out.csv", rows)
    assert "Imported 4 labels" in cli("labels", "import", "out.csv").out
    assert spans_of(towns) == [last_word(text, "État") for text in AWKWARD]


@pytest.mark.parametrize("work", [{"spans": "[]"}, {"spans": "half a thought"}, {"notes": "ask Ann"}])
def test_export_does_not_replace_a_file_that_was_filled_in(towns, cli, work):
    cli("labels", "export", "out.csv")
    write_sheet("out.csv", [row | work for row in read_sheet("out.csv")])
    filled = Path("out.csv").read_bytes()
    assert "--force" in cli("labels", "export", "out.csv").err
    assert Path("out.csv").read_bytes() == filled
    assert cli("labels", "export", "out.csv", "--force").code == 0


def test_export_of_a_renamed_class_comes_back_with_a_warning_whose_advice_works(towns, cli):
    towns.edit("classes.yaml", "cité", "ville")
    for command in ("export", "import"):
        result = cli("labels", command, "out.csv")
        assert result.code == 0
        assert "4 of the labels name a class that is no longer" in result.err
    Path("out.csv").write_bytes(Path("out.csv").read_bytes().replace("cité".encode(), b"ville"))
    assert not cli("labels", "import", "out.csv").err
    assert spans_of(towns) == [last_word(text, "ville") for text in AWKWARD]


def test_export_survives_libreoffice(towns, cli, tmp_path):
    if not (office := shutil.which("soffice")):
        warnings.warn(notice := "LibreOffice is not installed, so no export goes through it.", stacklevel=1)
        pytest.skip(notice)

    def convert(file, form, *options):
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = [office, profile, "--headless", *options, "--convert-to", form, "--outdir", "office", file]
        subprocess.run(command, check=True, capture_output=True)

    cli("labels", "export", "out.csv")
    convert("out.csv", "xlsx", "--infilter=CSV:44,34,76")  # Commas, double quotes and UTF-8.
    convert("office/out.xlsx", "csv:Text - txt - csv (StarCalc):59,34,76")  # Back, with semicolons.
    for file in ("office/out.xlsx", "office/out.csv"):
        for request in range(1, 5):
            towns.client().post(f"fix/label/{request}", json={"answer": {"spans": []}})
        assert "Imported 4 labels" in cli("labels", "import", file).out
        assert spans_of(towns) == [last_word(text) for text in AWKWARD]
