"""A table with every type of field, through `init` and a real `dvc repro`."""

import json

import pytest
from ruamel.yaml import YAML

from own_data import FIELDS, ticket_answer, tickets, write_csv, write_tickets
from sortgate.schema.specs import from_specs

pytestmark = pytest.mark.pipeline


def test_a_table_with_every_type_of_field_gives_a_certified_gate(full, base, home):
    table, folder = write_tickets(home / "tickets.csv", tickets(500)), home / "fields"
    options = [part for name in ("reason:text", *list(FIELDS)[1:]) for part in ("--field", name)]
    options += ["--within", "stars=1", "--stand-in", "reason=n/a", "--stand-in", "confidence=0.5"]
    shown = full.run("sortgate", "init", folder, "--from", table, "--risk-budget", "0.1", *options, cwd=home)
    assert all(f"{name} ({spec['type']})" in shown.stdout for name, spec in FIELDS.items())

    params = YAML().load(folder / "params.yaml")
    params["tasks"]["tickets"]["encoder"] = {"pin": None, "layers": 1, "width": 32}
    YAML().dump(params, folder / "params.yaml")
    full.run("dvc", "repro", cwd=folder)

    figures = json.loads((folder / "metrics/tickets.json").read_text())["tickets"]
    assert min(figures["coverage"], figures["field_accuracy_urgent"], figures["field_micro_f1_tags"]) > 0.7
    assert "Cost in coverage" in (folder / "data/tickets/report/report.html").read_text("utf-8")
    text = "please smoke flames kitchen today splendid photo immediately thanks"
    [decision] = base.predict(
        folder / "data/tickets/bundle", write_csv(home / "ticket.csv", [{"text": text}])
    )
    assert from_specs(FIELDS).agree(decision["fields"], ticket_answer(text))
    assert (decision["fields"]["reason"], decision["fields"]["confidence"]) == ("n/a", 0.5)
