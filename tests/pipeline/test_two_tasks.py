"""A folder of documents and a span file, as two tasks of one workspace."""

import pytest

from installs import build_workspace
from own_data import messages, write_csv, write_spans, write_tree

pytestmark = [pytest.mark.pipeline, pytest.mark.xdist_group("two-tasks")]


@pytest.fixture(scope="module")
def printed(full, home):
    tree, spans = write_tree(home / "letters", messages(60)), write_spans(home / "addresses.jsonl", 400)
    return build_workspace(full, home / "two", tree, spans)


def test_sixty_documents_give_a_bundle_that_escalates_everything(printed, base, home):
    assert "No answers are certified. Label " in printed
    decisions = base.predict(home / "two/data/letters/bundle", home / "letters")
    assert [decision["route"] for decision in decisions] == ["escalate"] * 60


def test_a_span_file_gives_a_tagger(printed, base, home):
    data = write_csv(home / "address.csv", [{"text": "4021 Oak St Reno"}])
    [decision] = base.predict(home / "two/data/addresses/bundle", data)
    spans = {span["label"]: span["text"] for span in decision["spans"]}
    assert spans == {"number": "4021", "street": "Oak St", "city": "Reno"}
