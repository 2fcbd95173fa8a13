"""Tables too short to train on. tests/live/test_replay.py has replays that learn."""

from pathlib import Path

import pytest

from sortgate.live import replay

ARGUMENTS = ("replay", "past.csv", "--answer-column", "llm")
TEXTS = [f"Message {number}" for number in range(40)]


@pytest.fixture(autouse=True)
def table(cli, tiny_encoder):
    """The LLM is wrong on the last quarter, and has no answer to one more row."""
    rows = [
        f"{text};{'bill' if n < 20 else 'claim'};{'CLAIM' if 20 <= n < 30 else 'Bill'}"
        for n, text in enumerate(TEXTS)
    ]
    Path("past.csv").write_text("\n".join(["Text;LLM;Truth", *rows, "Lost;;bill"]))


def test_figures_count_every_row_and_the_page_is_written(cli):
    result = cli(*ARGUMENTS, "--label-column", "truth", "--json")
    assert result.json == {
        "rows": 40,
        "left_out": 1,
        "risk_budget": 0.05,
        "saved": 0,
        "saved_by_gate": 0,
        "disagreement": None,
        "disagreement_of_all": 0,
        "missed": {"bill": 0, "claim": 0},
        "final_coverage": 0,
        "versions": 0,
        "alarms": 0,
        "accuracy": 0.75,
        "teacher_accuracy": 0.75,
        "history": [],
    }
    assert "Left out 1 of the rows (no answer)" in result.err
    assert "<svg" in Path("replay.html").read_text("utf-8")


def test_rows_keep_their_order_unless_shuffled_and_then_always_get_the_same(cli, monkeypatch):
    orders, feed = [], replay.feed

    def watched(task, rows, *rest):
        orders.append([row.document.text for row in rows])
        return feed(task, rows, *rest)

    monkeypatch.setattr(replay, "feed", watched)
    for flags in ([], ["--shuffle"], ["--shuffle"]):
        assert cli(*ARGUMENTS, *flags).code == 0
    assert TEXTS == orders[0] != orders[1] == orders[2]
    assert sorted(orders[1]) == sorted(TEXTS)


def test_missing_column_is_named_and_no_page_is_written(cli):
    result = cli("replay", "past.csv", "--answer-column", "gpt")
    assert (result.code, '"gpt"' in result.err, Path("replay.html").exists()) == (1, True, False)


def test_labels_that_are_spelt_unlike_every_answer_are_refused(cli):
    Path("past.csv").write_text(
        "text,llm,label\n" + "".join(f"{t},{n % 2}.0,{n % 2}\n" for n, t in enumerate(TEXTS))
    )
    result = cli(*ARGUMENTS, "--label-column", "label")
    assert (result.code, "(0, 1)" in result.err, "(0.0, 1.0)" in result.err) == (1, True, True)
