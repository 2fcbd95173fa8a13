"""A teacher whose answer has several fields, through the commands."""

import json
from pathlib import Path

import pandas as pd
import pytest

from lives import configure, feed
from own_data import FIELDS, ticket_answer, tickets, write_csv, write_tickets
from sortgate.live import labels
from sortgate.live.fixes import suspects
from sortgate.live.label_sheet import Imported, import_table
from sortgate.live.labels import Queue
from sortgate.live.spot_check import Sampler
from sortgate.live.task import open_task
from sortgate.schema.specs import from_specs
from teachers import completion

SCHEMA = from_specs(FIELDS)
MODEL = """
from typing import Literal
from pydantic import BaseModel

class Ticket(BaseModel):
    urgent: bool
    tags: list[Literal["photo", "receipt"]]

def sort(text):
    return Ticket(urgent="!" in text, tags=[word for word in ("photo", "receipt") if word in text])
"""


@pytest.fixture
def start(cli):
    def run(*options, teacher="none"):
        Path("schema.json").write_text(json.dumps(SCHEMA.json_schema()))
        result = cli("init", ".", "--name", "t", "--teacher", teacher, *options)
        assert result.code == 0, result.err
        return result

    return run


@pytest.mark.parametrize("option", ["--schema", "--classes"])
def test_the_teacher_is_asked_with_the_schema_and_its_free_text_is_passed_on(start, cli, server, option):
    server.reply = lambda text: completion(ticket_answer(text))
    assert "sortgate fields --stand-in reason=VALUE" in start(option, "schema.json", teacher="m").out
    write_csv(Path("in.csv"), [{"text": text} for text in tickets(3)])
    assert [a["fields"] for a in cli("route", "in.csv").decisions] == [*map(ticket_answer, tickets(3))]
    assert server.bodies[0]["response_format"]["json_schema"]["schema"] == SCHEMA.json_schema()
    assert cli("route", "in.csv", "-o", "out.parquet").code == 0
    assert list(pd.read_parquet("out.parquet").reason) == [ticket_answer(t)["reason"] for t in tickets(3)]


def test_a_function_may_return_the_pydantic_model(start, cli, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("ticket_model.py").write_text(MODEL)
    start("--schema", "ticket_model:Ticket", teacher="python:ticket_model:sort")
    [answer] = cli("route", "-", stdin="A photo!").decisions
    assert answer["fields"] == {"urgent": True, "tags": ["photo"]}


def test_the_gate_learns_without_stand_ins_and_answers_once_it_has_them(start, cli, tiny_encoder):
    start("--schema", "schema.json")
    texts = tickets(1200)
    assert "Imported 500 answers" in cli("log", "import", write_tickets(Path("past.csv"), texts[:500])).out
    assert "Version 1 is in service" in cli("learn").out
    with configure(Path(), risk_budget=0.2) as task:
        fingerprint = task.fingerprint
        assert {answer.source for answer in feed(task, texts[500:900], ticket_answer)} == {"teacher"}
    assert "Next: The gate answers once it has a stand-in" in cli("status").out

    options = ("--stand-in", "reason=n/a", "--stand-in", "confidence=0.5", "--within", "stars=1")
    assert cli("fields", *options).code == 0
    with open_task() as task:
        assert (task.schema, task.fingerprint) == (SCHEMA, fingerprint)
        answers = feed(task, texts[900:], ticket_answer)
    pairs = [
        (a.fields, ticket_answer(t)) for a, t in zip(answers, texts[900:], strict=True) if a.source == "gate"
    ]
    assert sum(SCHEMA.agree(*pair) for pair in pairs) >= 0.9 * len(pairs) > 100
    assert {(fields["reason"], fields["confidence"]) for fields, _ in pairs} == {("n/a", 0.5)}
    assert set(cli("status", "--json").json["fields"]) == {"topic", "damage", "urgent", "stars", "tags"}


def test_status_names_the_field_that_costs_most(start, cli, tiny_encoder):
    start("--schema", "schema.json")
    cli("log", "import", write_tickets(Path("past.csv"), tickets(300)))
    cli("learn")
    with open_task() as task:
        feed(task, tickets(60, seed=1), lambda text: ticket_answer(text) | {"urgent": len(text) % 2 == 0})
    assert "urgent costs most coverage" in cli("status").out


def test_a_table_of_answers_is_handed_back_and_labels_survive_an_export(start, cli):
    start("--schema", "schema.json")
    texts = tickets(6)
    write_csv(Path("in.csv"), [{"text": text} for text in texts])
    asked = cli("route", "in.csv").decisions
    table = pd.read_csv(write_tickets(Path("answers.csv"), texts))
    table.assign(request_id=[answer["request_id"] for answer in asked]).to_csv("answers.csv", index=False)
    assert cli("log", "answer", "answers.csv").code == 0
    assert [a["fields"] for a in cli("route", "in.csv").decisions] == [*map(ticket_answer, texts)]

    assert cli("labels", "import", "answers.csv").code == 0
    for name in ("labels.csv", "labels.parquet", "labels.jsonl"):
        assert cli("labels", "export", name).code == 0
        with open_task() as task:
            assert import_table(task, Path(name)) == Imported(added=0, unchanged=6, blank=0, outdated=0)


def test_a_label_that_lacks_only_the_free_text_casts_no_doubt_on_the_teacher(start):
    start("--schema", "schema.json")
    with open_task() as task:
        texts = tickets(2)
        answers = feed(task, texts, ticket_answer)
        with task.log.write() as connection:
            for answer, text, flipped in zip(answers, texts, (False, True), strict=True):
                label = SCHEMA.compared.parse(ticket_answer(text), text)
                labels.add(
                    connection, Queue.CHECK, answer.request_id, label | {"urgent": label["urgent"] != flipped}
                )
            found = suspects(connection, task, Sampler(task.fingerprint))
    assert [suspect.request for suspect in found] == [answers[1].request_id]


def test_replay_takes_several_answer_columns(cli, tiny_encoder):
    path = write_tickets(Path("past.csv"), tickets(500))
    options = ["--answer-column", "topic", "--answer-column", "stars", "--answer-column", "tags"]
    result = cli("replay", path, *options, "--within", "stars=1", "--risk-budget", "0.2", "--table", "--json")
    assert "stars (score): a whole number from 1 to 5, right within 1" in result.err
    assert result.json["saved"] > 0.2
    assert result.json["disagreement_of_all"] <= 0.2
