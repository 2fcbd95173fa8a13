"""A folder of documents and a span file, as two tasks of one workspace."""

from dataclasses import replace

import pytest
import torch

from installs import build_workspace
from own_data import messages, write_csv, write_spans, write_tree
from sortgate import load
from sortgate.data.readers import read_rows
from sortgate.task import load_tasks
from sortgate.train.fit import fit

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


@pytest.fixture
def one_thread():
    """As in the pipeline's runs, since the number of threads changes how sums are rounded."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def without_confidences(decision):
    guess = decision.guess and replace(decision.guess, sublabel_confidence=0)
    return replace(decision, confidence=0, guess=guess)


@pytest.mark.parametrize("name", ["letters", "addresses"])
def test_fit_gives_the_decisions_of_dvc_repro(printed, home, tmp_path, one_thread, name):
    workspace = home / "two"
    task = load_tasks(workspace / "params.yaml")[name]
    rows = read_rows({key: workspace / folder for key, folder in task.sources.items()}, task.params.dataset)
    fitted = fit(rows, task.params, tmp_path / "bundle", name=name)

    texts = [row.text for row in rows] + ["17 Unknown Road Paris", "the refund is due"]
    ours, theirs = (load(bundle).predict(texts) for bundle in (fitted.bundle, workspace / task.paths.bundle))
    assert [*map(without_confidences, ours)] == [*map(without_confidences, theirs)]
    assert [d.confidence for d in ours] == pytest.approx([d.confidence for d in theirs], abs=1e-4)
