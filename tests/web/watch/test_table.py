import csv
from pathlib import Path

import pytest
from sortgate.live.labelling import Labelling
from typer.testing import CliRunner

from lives import truth
from sortgate.cli import app
from sortgate.errors import SortgateError
from sortgate.live.log import upkeep
from sortgate.live.spot_check import Sampler


def labels(*arguments):
    return CliRunner().invoke(app, ["labels", *arguments], catch_exceptions=False).stdout


def imported(text):
    Path("in.csv").write_text(text)
    return labels("import", "in.csv")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("kind", ["classifier", "tagger"])
def test_export_comes_back_unchanged(request, kind, suffix):
    life = request.getfixturevalue(kind)
    client = life.client()
    for id in (1, 2, 3):
        assert client.post(f"fix/label/{id}", json={"answer": truth(life.row(id).text)}).is_success
    client.post("fix/skip/4")
    assert "6 rows" in labels("export", f"out.{suffix}", "--unlabelled", "2")
    assert "0 labels; 3 were there already, and 3 rows had none" in labels("import", f"out.{suffix}")


def test_table_cannot_pose_as_the_random_sample(classifier):
    with classifier.log.read() as connection:
        drawn = Sampler(classifier.home.question).pool(connection, ()).upcoming(())[:20]
    said = imported("request_id,queue,label\n" + "".join(f"{id},check,letter\n" for id in drawn))
    assert "do not count in the spot check" in said
    assert classifier.given("fix") == dict.fromkeys(drawn, Labelling("letter"))
    assert "Wrote 0 rows" in labels("export", "checks.csv", "--spot-check")


def test_empty_list_of_spans_is_a_label_and_an_empty_cell_is_none(tagger):
    imported("request_id,spans\n1,[]\n2,\n3,\"[(0, 5, 'number')]\"\n")
    assert tagger.given("fix") == {1: Labelling(spans=()), 3: Labelling(spans=((0, 5, "number"),))}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,memo", "Request 2: The answer names none of the classes"),
        ("999,letter", "no request 999"),
        ("3,letter", "no text of request 3"),
        ("1,invoice", "request 1 two labels"),
        ("x,letter", "row 3: Its request_id is no whole number"),
    ],
)
def test_one_bad_row_imports_nothing(classifier, row, cause):
    upkeep.forget(classifier.log, [3])
    with pytest.raises(SortgateError, match=cause):
        imported(f"request_id,label\n1,letter\n{row}\n")
    assert not classifier.given("fix")


def test_formulas_stay_text_in_a_spreadsheet_and_still_come_back(new_life):
    life = new_life(["-1", "+1"])
    life.route(["=1+1"], lambda _: "+1")
    imported("request_id,label\n1,-1\n")
    labels("export", "out.csv")
    [row] = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (row["text"], row["label"]) == ("'=1+1", "'-1")
    assert "1 were there already" in labels("import", "out.csv")
