"""A gate whose answer has several fields, trained by the default recipe on a tiny encoder."""

import pickle
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import sortgate
from own_data import FIELDS, ticket_answer, tickets, write_tickets
from sortgate.data.rows import Row
from sortgate.data.settings import ColumnSettings, Pin
from sortgate.errors import SortgateError
from sortgate.project import presets
from sortgate.runtime.bundle import read_certificate
from sortgate.schema.specs import from_specs
from sortgate.task import parse_tasks
from sortgate.train.fit import fit

pytestmark = pytest.mark.xdist_group("fields")
SCHEMA, TEXTS = from_specs(FIELDS), tickets(60, seed=1)


def train(folder, fields, count=600, answer=ticket_answer):
    rows = [Row(id=str(n), text=text, fields=answer(text)) for n, text in enumerate(tickets(count))]
    named = {"name": "t", "pin": Pin(path="unread"), "columns": ColumnSettings(), "fields": fields}
    text = presets.render("classify", "default", presets.profile(rows, count), risk_budget=0.1, **named)
    text = text.replace("    sweep:\n", "    sweep:\n      max_missed: {tags=photo: 0.3}\n")
    return fit(rows, parse_tasks(text, Path("params.yaml"))["t"].params, folder / "bundle").bundle


@pytest.fixture(scope="module")
def trained():
    return {}


@pytest.fixture
def folder(trained, tiny_encoder, tmp_path_factory):
    if not trained:
        trained["bundle"] = train(tmp_path_factory.mktemp("fields"), FIELDS)
    return trained["bundle"]


def test_an_accepted_decision_has_every_field_and_an_escalated_one_only_a_guess(folder):
    *decisions, foreign, empty = sortgate.load(folder).predict([*TEXTS, "Совсем другой текст об ином", ""])
    accepted = [(d.fields, ticket_answer(text)) for d, text in zip(decisions, TEXTS, strict=True) if d.fields]
    assert sum(SCHEMA.agree(*pair) for pair in accepted) >= 0.9 * len(accepted) > 40
    assert {(*fields, fields["reason"], fields["confidence"]) for fields, _ in accepted} == {
        (*FIELDS, "n/a", 0.5)
    }
    assert (foreign.route, foreign.fields) == ("escalate", {})
    assert list(foreign.to_dict()["guess"]["fields"]) == ["topic", "damage", "urgent", "stars", "tags"]
    assert empty.to_dict() == {
        "id": "61",
        "route": "escalate",
        "fields": {},
        "confidence": 0,
        "reasons": ["empty"],
    }


def test_no_guess_is_a_combination_that_training_lacks(folder):
    mixed = [
        f"{a} {b} awful" for a in ("invoice due", "refund", "credit money") for b in ("fire", "leak pipe")
    ]
    guesses = [d.guess.fields for d in sortgate.load(folder).predict(mixed)]
    assert {(g["topic"], g["damage"] is None) for g in guesses} == {("billing", True), ("claim", False)}


def test_a_decision_does_not_depend_on_its_batch_or_on_pickling(folder):
    gate = sortgate.load(folder)
    documents = [sortgate.Document(text, id="same") for text in TEXTS[:8]]
    alone = [gate.predict([document])[0] for document in documents]
    assert alone == gate.predict(documents) == pickle.loads(pickle.dumps(gate)).predict(documents)


def test_each_value_of_a_choice_has_its_own_limit_and_a_label_of_a_set_if_it_is_named(folder):
    labels = {claim.label for claim in read_certificate(folder).classes}
    assert {"urgent=yes", "damage=null", "tags=photo"} <= labels
    assert "tags=receipt" not in labels


def test_each_field_is_a_typed_column_in_every_table(folder, cli):
    gate, frame = sortgate.load(folder), pd.DataFrame({"id": ["a", "b"], "text": [TEXTS[0], ""]})
    [decision] = gate.predict(TEXTS[:1])
    frame.to_csv("in.csv", index=False)
    for name in ("out.parquet", "out.csv"):
        assert cli("predict", folder, "in.csv", "-o", name).code == 0
    assert cli("predict", folder, "in.csv", "-o", "kept.parquet", "--keep-columns").code == 0
    arrow = gate.predict_arrow(pa.table(frame))
    assert arrow.schema == gate.arrow_schema()
    assert arrow.schema.field("tags").type == pa.list_(pa.string())
    tables = [gate.predict(frame), gate.predict(pa.table(frame)).to_pandas(), arrow.to_pandas()]
    for table in (*tables, *map(pd.read_parquet, ("out.parquet", "kept.parquet")), pd.read_csv("out.csv")):
        first = table.iloc[0]
        assert (first.confidence, first.field_confidence) == pytest.approx((decision.confidence, 0.5))
        assert (first.urgent, first.stars) == (decision.fields["urgent"], decision.fields["stars"])
        assert first.guess_topic == first.topic == decision.fields["topic"]
        assert table.iloc[1][["topic", "tags", "guess_topic"]].isna().all()


def test_evaluate_scores_each_field_and_counts_a_new_choice_as_wrong(folder, cli):
    path = write_tickets(Path("fresh.csv"), tickets(100, seed=2))
    assert cli("evaluate", folder, path, "--json").json["verdict"] == "holds"
    path.write_text(path.read_text().replace(",billing,", ",sales,"))
    found = cli("evaluate", folder, path, "--json", "--recertify", "new").json
    assert found["verdict"] == "violated"
    assert found["fields"]["topic"] < 0.7 < 0.9 < found["fields"]["urgent"]
    assert "topic=sales" in found["warnings"][0]
    assert "urgent" in cli("inspect", folder).out


def test_a_field_that_never_varies_is_answered_all_the_same(tiny_encoder, tmp_path):
    fields = {"urgent": FIELDS["urgent"], "tags": FIELDS["tags"]}

    def answer(text):
        return {"urgent": False, "tags": ["photo", "receipt"] if "receipt" in text else ["photo"]}

    decisions = sortgate.load(train(tmp_path, fields, 150, answer)).predict(TEXTS)
    assert [decision.guess.fields for decision in decisions] == [*map(answer, TEXTS)]


def test_a_value_outside_a_field_names_its_row(tiny_encoder, tmp_path):
    with pytest.raises(SortgateError, match=r'row 0: "stars" must be a whole number from 1 to 5'):
        train(tmp_path, {"stars": FIELDS["stars"]}, 20, lambda _: {"stars": "9"})
