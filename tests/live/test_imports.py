"""`sortgate log import` of tables and of OpenAI's batch files."""

import json
from pathlib import Path

import pytest

from lives import SPANS, configure, deployment, feed, logged, make_task
from sortgate.live import requests
from sortgate.live.status import read_status
from sortgate.live.training_data import take_snapshot


@pytest.fixture
def task(cli):
    with make_task(Path.cwd(), audit_rate=0.001) as task:
        yield task


def trains_on(task):
    with task.log.read() as connection:
        rows = take_snapshot(task, connection, deployment(task)).rows
    return {row.text: " ".join(filter(None, row.answered.values())) for row in rows}


def test_answers_train_are_given_again_and_earn_no_credit(cli, database):
    task = make_task(Path.cwd(), log=database, audit_rate=0.001)
    Path("past.csv").write_text("Message;Category;Subcategory\nPay;INVOICE;\nRent;contract;lease\n")
    assert "Imported 2 answers" in cli("log", "import", "past.csv").out
    assert trains_on(task) == {"Pay": "invoice", "Rent": "contract lease"}
    assert (read_status(task).requests, read_status(task).spending.calls) == (0, 0)
    assert [(a.label, a.reasons) for a in feed(task, ["Pay"])] == [("invoice", ("cached",))]
    assert read_status(task).account.answers == 0


def test_importing_twice_adds_nothing_and_the_logs_own_answer_stands(cli, task):
    feed(task, ["an invoice"])
    Path("past.csv").write_text("text,answer\nan invoice,letter\nPay,invoice\n")
    assert "1 text already, 1 of them with another answer" in cli("log", "import", "past.csv").out
    before = logged(task)
    assert "Imported 0 answers" in cli("log", "import", "past.csv").out
    assert logged(task) == before
    assert trains_on(task) == {"an invoice": "invoice", "Pay": "invoice"}


def test_route_knows_the_rows_of_an_imported_table_with_titles(cli, task):
    Path("past.csv").write_text("subject,body,label\nHi,Pay,invoice\n")
    cli("log", "import", "past.csv")
    assert cli("route", "past.csv").decisions[0]["label"] == "invoice"


def test_every_row_that_gives_no_answer_is_counted_and_named(cli, task):
    rows = ["a,poem", "b,", " ,letter", "c,letter", "c,invoice", "c,invoice", "d,letter,extra"]
    Path("past.csv").write_text("\n".join(["text,label", *rows]))
    result = cli("log", "import", "past.csv")
    assert "Imported 1 answer. Skipped 1 repeat of a text. Left out 5." in result.out
    assert [row for row in range(2, 9) if f"past.csv row {row}" in result.err] == [2, 3, 4, 5, 8]
    assert trains_on(task) == {"c": "invoice"}


def test_spans_are_imported(cli):
    task = make_task(Path.cwd(), SPANS)
    Path("past.jsonl").write_text(json.dumps({"address": "4 Elm St", "entities": [[0, 1, "number"]]}))
    cli("log", "import", "past.jsonl")
    assert [span.text for span in feed(task, ["4 Elm St"])[0].spans] == ["4"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('text,label\na,letter\n"b,letter\n', "quote"),
        ("text,verdict\na,letter\n", "Name it with --label-column"),
        ("text,label,answer\na,letter,invoice\n", 'could be in "answer" or "label"'),
        ("text,source,label,reasons,request_id\na,gate,letter,,1\n", "written by sortgate"),
        ('text,spans\nab,"[[0, 1, ""x""]]"\n', "no column of answers for a classify task"),
    ],
)
def test_fault_in_one_table_imports_nothing_of_any(cli, task, table, cause):
    Path("good.csv").write_text("text,label\nPay,invoice\n")
    Path("bad.csv").write_text(table)
    result = cli("log", "import", "good.csv", "bad.csv")
    assert (result.code, logged(task)) == (1, [])
    assert cause in result.err


def test_failure_while_writing_imports_nothing(cli, task, monkeypatch):
    def second_is_refused(*rows, original=requests.Request, **fields):
        return original(*rows, **fields | ({"reasons": None} if fields["text"] == "b" else {}))

    monkeypatch.setattr("sortgate.live.imports._STEP_ROWS", 1)
    monkeypatch.setattr("sortgate.live.imports.Request", second_is_refused)
    Path("past.csv").write_text("text,label\na,letter\nb,letter\n")
    assert "cannot be written" in cli("log", "import", "past.csv").err
    assert (logged(task), deployment(task).last_request) == ([], 0)


def test_import_does_not_shorten_the_audits_after_an_edit(cli, task):
    feed(task, ["a letter"])
    feed(edited := configure(Path.cwd(), teacher={"revision": 2}), ["an invoice"])
    before = deployment(edited)
    Path("past.csv").write_text("text,label\n" + "".join(f"t{n},letter\n" for n in range(600)))
    cli("log", "import", "past.csv")
    after = deployment(edited)
    assert after.wary_until - after.last_request == before.wary_until - before.last_request > 0


def request(id, content, model="m"):
    messages = [{"role": "user", "content": "An example"}, {"role": "user", "content": content}]
    return {"custom_id": id, "url": "/v1/chat/completions", "body": {"model": model, "messages": messages}}


def result(id, content, finish="stop", **message):
    body = {"choices": [{"message": {"content": content, **message}, "finish_reason": finish}]}
    return {"custom_id": id, "response": {"status_code": 200, "body": body}, "error": None}


def write(name, *lines):
    Path(name).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return name


def test_batch_files_are_joined_in_any_order_and_their_failures_named(cli, task):
    picture = [{"type": "image_url", "image_url": {"url": "data:"}}]
    names = ["json", "bare", "retried", "expired", "denied", "cut", "refused", "odd", "lost"]
    asked = [*(request(name, name) for name in names), request("picture", picture)]
    asked += [request("parts", [{"type": "text", "text": "parts"}])]
    asked += [{"custom_id": "responses", "url": "/v1/responses", "body": {"input": "responses"}}]
    output = [
        {"type": "reasoning"},
        {"type": "message", "content": [{"type": "output_text", "text": "letter"}]},
    ]
    results = [
        {"custom_id": "responses", "response": {"status_code": 200, "body": {"output": output}}},
        *(result(name, "letter") for name in ("stray", "retried", "picture", "bare")),
        result("json", '{"label": "contract / lease"}'),
        result("parts", None, tool_calls=[{"function": {"arguments": '{"label": "invoice"}'}}]),
        result("cut", "letter", "length"),
        result("refused", None, refusal="No."),
        result("odd", "poem"),
    ]
    errors = [
        *({"custom_id": id, "response": None, "error": {"code": "batch_expired"}} for id in names[2:4]),
        {"custom_id": "denied", "response": {"status_code": 403, "body": {}}, "error": None},
    ]
    files = write("out.jsonl", *results), write("errors.jsonl", *errors), write("in.jsonl", *asked)
    done = cli("log", "import", *files)
    assert trains_on(task) == {"json": "contract lease", "parts": "invoice"} | dict.fromkeys(
        ["bare", "retried", "responses"], "letter"
    )
    assert "Left out 8" in done.out
    assert "(It failed with batch_expired): expired." in done.err
    assert all(f": {name}." in done.err for name in [*names[3:], "picture", "stray"])


def test_another_models_batch_trains_and_is_never_served(cli):
    task = make_task(Path.cwd(), model="m")
    files = write("in.jsonl", request("1", "a"), request("2", "b", "other"))
    files = files, write("out.jsonl", result("1", "invoice"), result("2", "invoice"))
    assert "1 came from another model" in cli("log", "import", *files).out
    assert "Imported 0" in cli("log", "import", *files).out
    with task.log.read() as connection:
        known = requests.find_known(task, connection, [row.digest for row in logged(task)])
    assert (len(known), trains_on(task)) == (1, {"a": "invoice", "b": "invoice"})


def test_template_round_the_texts_is_pointed_out(cli, task):
    asked = (request(str(n), f"Sort this message into a class: {n}. Be brief.") for n in range(5))
    files = write("in.jsonl", *asked), write("out.jsonl", *(result(str(n), "letter") for n in range(5)))
    assert "template" in cli("log", "import", *files).err


@pytest.mark.parametrize(
    ("files", "cause"),
    [("out", "input file"), ("in", "output file"), ("in second out", 'custom_id "1" of another request')],
)
def test_batch_that_cannot_be_joined_is_refused(cli, task, files, cause):
    write("in", request("1", "a")), write("second", request("1", "b")), write("out", result("1", "letter"))
    assert cause in cli("log", "import", *files.split()).err
    assert not logged(task)
