import json
import random

import pytest
from ruamel.yaml import YAML

import sortgate
from lives import deployment, feed, make_task
from own_data import TOPICS, messages
from sortgate.live import labels, lifecycle
from sortgate.live.learn import learn
from sortgate.live.recipe import pin_log
from sortgate.live.status import read_status
from sortgate.live.task import open_task
from sortgate.runtime.encoder import Graph

pytestmark = pytest.mark.usefixtures("tiny_encoder")

TEXTS = [row["text"] for row in messages(1200)]
NAMES = [name for _, name in TOPICS]


def topic(text):
    return next(name for (_, name), words in TOPICS.items() if set(words.split()) & set(text.split()))


def guesses(task, texts):
    gate = sortgate.load(task.folder / "versions" / str(deployment(task).serving.number))
    return [decision.guess.label for decision in gate.predict(texts)]


@pytest.fixture
def task(tmp_path):
    with make_task(tmp_path, NAMES, risk_budget=0.2) as task:
        feed(task, TEXTS[:250], topic)
        assert learn(task) == "Version 1 is in service. It trained on 250 answers."
        yield task


def test_learn_waits_for_enough_answers_and_writes_only_under_live(task):
    assert learn(task) == "Nothing to train. The log has 0 new answers, and the next training needs 100."
    assert [path.name for path in task.workspace.iterdir()] == ["live"]
    assert "gate" in {answer.source for answer in feed(task, TEXTS[250:450], topic)}


def test_version_opens_as_a_bundle_that_guesses_and_accepts_nothing(task):
    [decision] = sortgate.load(task.folder / "versions/1").predict(TEXTS[300:301])
    assert (decision.route, decision.reasons) == ("escalate", ("not_certified",))
    assert decision.guess.label == topic(TEXTS[300])


def test_each_text_is_embedded_once(task, monkeypatch):
    before = task.embeddings_file.read_bytes()
    monkeypatch.setattr(
        Graph, "_session", property(lambda _: pytest.fail("The encoder ran again.")), raising=True
    )
    assert learn(task, force=True).startswith("Version 2 is in service")
    assert task.embeddings_file.read_bytes() == before


def test_one_answer_for_all_is_not_learnt_and_not_tried_again_at_once(tmp_path):
    with make_task(tmp_path, NAMES) as task:
        feed(task, TEXTS[:200], lambda _: "fire")
        assert "every input the same answer" in learn(task)
        assert "has 0 new answers" in learn(task)


def test_fixes_win_over_the_teacher_and_their_version_serves(task):
    with task.log.write() as connection:
        for request, text in enumerate(TEXTS[:250], 1):
            if topic(text) == "fire":
                labels.add(connection, labels.Queue.FIX, request, {"label": "water", "sublabel": None})
    assert learn(task).startswith("Version 2 is in service")
    assert set(guesses(task, [text for text in TEXTS[300:400] if topic(text) == "fire"])) == {"water"}


def test_recipe_in_params_is_followed_and_a_worse_model_stays_out(task):
    (task.workspace / "dvc.yaml").write_text("")
    assert pin_log(task) == 250
    params = YAML().load(path := task.workspace / "params.yaml")
    params["tasks"]["t"]["inputs"]["mask"] = [rf"\b({'|'.join(' '.join(TOPICS.values()).split())})\b"]
    YAML().dump(params, path)
    feed(task, TEXTS[250:700], topic)
    assert "is worse on held-out answers" in learn(task, force=True)
    assert [version.state for version in read_status(task).versions] == ["serving", "worse"]


def test_stopped_gate_stays_stopped_through_a_training(task):
    lifecycle.stop(task)
    assert "waits for `sortgate approve`" in learn(task, force=True)
    assert feed(task, TEXTS[300:301], topic)[0].reasons == ("gate_stopped",)


@pytest.mark.parametrize("new_names", [["blaze"], ["blaze", "smoke", "ember"]])
def test_answers_of_a_renamed_class_are_mapped_and_those_of_a_split_one_dropped(task, new_names):
    rng, kept = random.Random(0), [name for name in NAMES if name != "fire"]
    (task.folder / "classes.yaml").write_text(json.dumps([*kept, *new_names]))
    with open_task(task.workspace) as edited:
        answers = feed(
            edited, TEXTS[250:400], lambda text: topic(text).replace("fire", rng.choice(new_names))
        )
        assert "fire" not in {answer.label for answer in answers}
        assert ("62 were left out" in learn(edited, force=True)) == (len(new_names) > 1)
        assert set(guesses(edited, [text for text in TEXTS[400:500] if topic(text) == "fire"])) <= set(
            new_names
        )
