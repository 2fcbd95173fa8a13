"""A table with every type of field and a span file, as two tasks of one workspace."""

import json
from dataclasses import replace

import pytest
import torch

from installs import build_workspace
from own_data import FIELDS, ticket_answer, tickets, write_csv, write_spans, write_tickets
from sortgate import load
from sortgate.data.readers import read_rows
from sortgate.schema.specs import from_specs
from sortgate.task import load_tasks
from sortgate.train.fit import fit

pytestmark = [pytest.mark.pipeline, pytest.mark.xdist_group("two-tasks")]


@pytest.fixture(scope="module")
def printed(full, home):
    """What `init` said of the table."""
    table, spans = (
        write_tickets(home / "tickets.csv", tickets(500)),
        write_spans(home / "addresses.jsonl", 400),
    )
    options = [part for name in ("reason:text", *list(FIELDS)[1:]) for part in ("--field", name)]
    options += ["--within", "stars=1", "--stand-in", "reason=n/a", "--stand-in", "confidence=0.5"]
    shown = full.run("sortgate", "init", "two", "--from", table, "--risk-budget", "0.1", *options, cwd=home)
    full.run("sortgate", "init", "two", "--from", spans, cwd=home)
    build_workspace(full, home / "two")
    return shown.stdout


def test_a_table_with_every_type_of_field_gives_a_certified_gate(printed, base, home):
    assert all(f"{name} ({spec['type']})" in printed for name, spec in FIELDS.items())
    figures = json.loads((home / "two/metrics/tickets.json").read_text())["tickets"]
    assert min(figures["coverage"], figures["field_accuracy_urgent"], figures["field_micro_f1_tags"]) > 0.7
    assert "Cost in coverage" in (home / "two/data/tickets/report/report.html").read_text("utf-8")
    text = "please smoke flames kitchen today splendid photo immediately thanks"
    data = write_csv(home / "ticket.csv", [{"text": text}])
    [decision] = base.predict(home / "two/data/tickets/bundle", data)
    assert from_specs(FIELDS).agree(decision["fields"], ticket_answer(text))
    assert (decision["fields"]["reason"], decision["fields"]["confidence"]) == ("n/a", 0.5)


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


@pytest.mark.parametrize("name", ["tickets", "addresses"])
def test_fit_gives_the_decisions_of_dvc_repro(printed, home, tmp_path, one_thread, name):
    workspace = home / "two"
    task = load_tasks(workspace / "params.yaml")[name]
    rows = read_rows({key: workspace / folder for key, folder in task.sources.items()}, task.params.dataset)
    fitted = fit(rows, task.params, tmp_path / "bundle", name=name)

    texts = [row.text for row in rows] + ["17 Unknown Road Paris", "the refund is due"]
    ours, theirs = (load(bundle).predict(texts) for bundle in (fitted.bundle, workspace / task.paths.bundle))
    assert [*map(without_confidences, ours)] == [*map(without_confidences, theirs)]
    assert [d.confidence for d in ours] == pytest.approx([d.confidence for d in theirs], abs=1e-4)
