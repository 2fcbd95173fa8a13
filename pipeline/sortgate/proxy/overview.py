"""Where a proxy's tasks stand, and why it has left other calls alone. `status` and /metrics read it."""

import json
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from sortgate.errors import SortgateError
from sortgate.live import totals
from sortgate.live.status import Status, dollars, read_status
from sortgate.live.task import LiveTask, live_tasks, open_task
from sortgate.proxy.folder import Pattern, read_state
from sortgate.proxy.templates import LEAST_CALLS
from sortgate.schema.specs import to_specs

REASONS = {
    "no_template": f"Fewer than {LEAST_CALLS} calls have its template, or its answers do not repeat yet.",
    "free_text": "The answer is free text, with no choice, yes or no, score or set in it.",
    "unsteady_form": "The answers' keys keep changing.",
    "too_many_tasks": "It would be one task too many. Raise --max-tasks, or delete a task's folder.",
    "stream": "It asks for a stream.",
    "conversation": "It is a turn of a conversation.",
    "tools": "The model may choose among tools, or has used one.",
    "not_text": "It holds an image, a sound or a file.",
    "logprobs": "It asks for log probabilities.",
    "several_choices": "It asks for several choices.",
    "reasoning": "It asks for the model's reasoning.",
    "stored": "It asks the provider to store it, or to run it in the background.",
    "browser": "It comes from a web page, which needs the upstream's own CORS headers.",
    "too_large": "It has more than 1 MB.",
    "not_understood": "It has a field that sortgate does not know, or is not JSON.",
    "no_answer": "The upstream failed, refused it, or cut the answer off.",
    "unavailable": "Its task had failed or was too slow, or the input was empty. See the proxy's output.",
    "other_path": "It is not for Chat Completions, Responses or Messages.",
}
_EXAMPLES = {"string": "answered locally", "array": "[]", "number": "1", "integer": "1"}


@dataclass(frozen=True)
class Summary:
    name: str
    state: str
    """learning, answering, shadow, needs_stand_in, alarm, gate_stopped or failed."""
    advice: list[str]
    model: str | None = None
    would_save: int = 0
    """The calls that were made only because the task was in shadow, or had no stand-in."""
    status: Status | None = None

    @property
    def is_urgent(self) -> bool:
        return not self.status or any(problem.urgent for problem in self.status.problems)


@dataclass(frozen=True)
class Overview:
    tasks: list[Summary]
    left_alone: dict[str, int]
    """By the keys of `REASONS`, most frequent first."""


def read_overview(workspace: Path) -> Overview:
    (options, left_alone), tasks = read_state(workspace), []
    for name in live_tasks(workspace):
        try:
            task = open_task(workspace, name)
            with replace(task, only_watched=task.is_proxied and options.shadow) as task:
                tasks.append(_summary(task))
        except SortgateError as error:
            tasks.append(Summary(name, "failed", [f"{name}: {error}"]))
    return Overview(tasks, dict(left_alone.most_common()))


def _summary(task: LiveTask) -> Summary:
    status, advice = read_status(task), []
    with task.log.read() as connection:
        counts = totals.read(connection)
    would_save = round(counts["would_save"] + counts["reason:known_text"]) if task.shadow else 0
    state = {"no_gate": "learning", "serving": "answering"}.get(status.state, status.state)
    if state == "answering" and not status.account.solvent and not status.answered["gate"]:
        state = "learning"
    if task.schema.missing_stand_ins and state in ("learning", "shadow"):
        state = "needs_stand_in"
        advice = [f"{task.name} has free text, which the gate cannot write. {_saving(status, would_save)}"]
        advice += ["To let it answer, give what it should put there:", *_commands(task)]
    elif state == "shadow":
        advice = [f"{task.name} is only watched. {_saving(status, would_save)}"]
    advice += [f"{task.name}: {problem}" for problem in status.problems]
    model = Pattern.read(task.folder).kind.model if task.is_proxied else status.teacher
    return Summary(task.name, state, advice, model, would_save, status)


def _saving(status: Status, would_save: int) -> str:
    if status.accepted_share is None:
        return "Once a model has trained, this says what it would save."
    spent, said = status.spending, f"It would have saved {would_save:,} of {status.requests:,} calls"
    if spent.usd:
        said += f", or about {dollars(would_save * spent.usd / max(spent.calls, 1))}"
    return f"{said}, and would now accept {status.accepted_share:.0%}."


def _commands(task: LiveTask) -> list[str]:
    commands, specs = [], to_specs(task.schema)
    for name in task.schema.missing_stand_ins:
        form = specs[name].get("form") or {"type": "string" if specs[name]["type"] == "text" else "number"}
        example = form.get("maximum", _EXAMPLES.get(str(form.get("type")), "none"))
        if form.get("enum"):
            example = form["enum"][0]
        value = example if isinstance(example, str) else json.dumps(example)
        commands.append(
            "  " + shlex.join(["sortgate", "fields", "--stand-in", f"{name}={value}", "--task", task.name])
        )
    return commands
