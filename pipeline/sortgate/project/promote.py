"""Check whether a run may ship, promote it, or go back to an earlier one.

Shipping commits, tags and checks out, in that order. After a kill, the same command does what is left.
It touches only the pipeline's own files: those that a lock names, and the three that define it. An edit to
any other file is neither committed nor in the way.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sortgate.certify.scorecard import MACRO_F1
from sortgate.errors import SortgateError
from sortgate.inputs.records import some
from sortgate.project.experiments import NothingSharedError, compare, risk_budget
from sortgate.project.runs import Run, create_tag, fetching_advice, find_run, in_production, plan_tags
from sortgate.project.tools import dvc, git, has_identity, succeeds
from sortgate.runtime.bundle import CERTIFICATE, MANIFEST
from sortgate.runtime.certificate import Certificate
from sortgate.task import Paths, load_tasks
from sortgate.train.settings import PARITY_TOLERANCE

Status = dict[str, list[Any]]
"""What `dvc status` says of each stage."""
Files = dict[str, str]
"""Git's hash of each file, by path."""


@dataclass(frozen=True)
class Result:
    task: str
    check: str
    needs: str
    found: str
    passed: bool


@dataclass(frozen=True)
class Shipment:
    tags: list[str]
    """Empty if only the checkout was left to do."""
    before: str | None
    """The revision to roll back to, if there was a model before."""
    warnings: list[str]


def check(run: Run) -> list[Result]:
    """Check each task's lock and, if that is in step, its figures. It needs only the files in git."""
    with run.folder() as folder:
        tasks = load_tasks(folder / "params.yaml")
        status = _status(folder)
    changes = [*_changes(status), *_stale_inputs(run)]
    results = []
    for task in tasks:
        causes = list(dict.fromkeys(cause for stage, cause in changes if stage.endswith(f"@{task}")))
        if task not in run.tasks:
            causes = ["it has not been built"]
        more = f" and {len(causes) - 3} more" if len(causes) > 3 else ""
        found = f"{'; '.join(causes[:3])}{more}. Run `dvc repro report@{task}`" if causes else "in step"
        results.append(Result(task, "lock", "in step with code and params", found, not causes))
        if causes:  # The task's figures belong to another model.
            continue
        if "modified" in _bundle_states(status, task):
            found = f"{Paths(task).bundle} holds another. Run `dvc checkout`"
            results.append(Result(task, "checkout", "the lock's bundle, or none", found, False))
        results += _checks(run, task)
    return results


def _checks(run: Run, task: str) -> Iterator[Result]:
    paths, gap = Paths(task), run.metrics(task)["parity_max_diff"]
    audit = run.json(paths.manifest)["audit"]
    leaks = [f"{name}: {f['rows']}" for name, f in audit.items() if f["severity"] == "fail" and f["rows"]]
    if run.is_smoke(task):
        yield Result(task, "full run", "smoke is false", "a smoke run", False)
    yield Result(task, "leak audit", "no leak", ", ".join(leaks) or "no leak", not leaks)
    if gap is not None:  # A frozen encoder has no checkpoint.
        yield Result(task, "parity", f"≤ {PARITY_TOLERANCE:.0e}", f"{gap:.0e}", gap <= PARITY_TOLERANCE)
    for each in run.json(paths.checks):
        if each["name"] == "certificate" and _relies_on_account(run, task):
            yield Result(task, "certificate", "none, in a router", "the account bounds its answers", True)
        else:
            yield Result(task, each["name"], each["needs"], each["found"], each["passed"])


def _relies_on_account(run: Run, task: str) -> bool:
    """Say whether the task has a teacher and sets no rows aside to certify, as after `sortgate log pin`."""
    has_teacher = run.text(Path("live", task, "live.yaml")) is not None
    return has_teacher and run.params(task).get(f"tasks.{task}.dataset.split.certification") == 0


def _status(folder: Path) -> Status:
    return json.loads(dvc("status", "--json", folder=folder))


def _bundle_states(status: Status, task: str) -> set[str]:
    """Return what DVC says of the bundle as the report's input. As an output, the cache's state hides it."""
    changes = (change for change in status.get(f"report@{task}", ()) if isinstance(change, dict))
    states = (item for change in changes for item in change.get("changed deps", {}).items())
    return {state for path, state in states if Path(path) == Paths(task).bundle}


def _changes(status: Status) -> Iterator[tuple[str, str]]:
    """Yield each stage that DVC finds changed, and why. What is in data/ on this machine is ignored."""
    for stage, changes in status.items():
        for change in changes:
            if isinstance(change, str):
                yield stage, f"{stage.partition('@')[0]}: {change}"
                continue
            for path, state in (item for paths in change.values() for item in paths.items()):
                if isinstance(state, dict):
                    yield from ((stage, f"the param {key} changed") for key in state)
                elif not _is_cached(Path(path)):
                    yield stage, f"{path} {'is missing' if state == 'deleted' else 'changed'}"


def _stale_inputs(run: Run) -> Iterator[tuple[str, str]]:
    """Yield each stage that ran on other inputs than earlier stages last made, as after a partial run."""
    for name, stage in run.stages.items():
        for dep in stage["deps"]:
            if run.digest(Path(dep["path"])) not in (None, dep["md5"]):
                yield name, f"{name.partition('@')[0]} ran on an older {dep['path']}"


def _is_cached(path: Path) -> bool:
    return path.parts[0] == "data" and path.name != "manifest.json"


def judge(arm: Run, data: Path | None = None) -> list[Result]:
    """Return the checks that an arm must pass: every task's lock, and all those of the tasks that change."""
    _require_commit(arm)
    head = find_run("HEAD")
    paths = pipeline_paths([arm, head], code=True)
    if newer := _newer_files(arm, paths):
        raise SortgateError(
            f"HEAD has changed {some(newer, most=5)} since {arm.name} ran, and promoting would undo that. "
            "Run the arm again on HEAD. To return to an earlier model, use `sortgate rollback`."
        )
    _refuse_edits(arm, paths)

    results, tasks = check(arm), _new_models(arm)
    if stale := [result for result in results if result.check == "lock" and not result.passed]:
        return stale
    if not tasks:
        _require_unfinished(arm)
    if data and len(tasks) > 1:
        raise SortgateError(f"--data judges one task, and {arm.name} changes {' and '.join(tasks)}.")
    results = [result for result in results if result.task in tasks]
    for task in tasks:
        results += _loosened_checks(arm, head, task)
        for current in _current_models(head, task):
            if current.digest(Paths(task).bundle) != arm.digest(Paths(task).bundle):
                try:
                    results += _not_worse(arm, current, task, "validation")
                except NothingSharedError:
                    if not data:
                        raise
                if data:
                    results += _not_worse(arm, current, task, data)
    return results


def promote(arm: Run) -> Shipment:
    """Ship an arm that has passed `judge`."""
    tasks, paths = _new_models(arm), pipeline_paths([arm, find_run("HEAD")], code=True)
    if not tasks:
        return Shipment([], None, _check_out())
    return _ship(arm, tasks, paths, f"Promote {arm.name}: {', '.join(tasks)}")


def roll_back(run: Run) -> Shipment:
    """Ship an earlier run, whatever its checks say. The code stays as it is."""
    _require_commit(run)
    if not run.tasks:
        raise SortgateError(f"{run.name} holds no model. Name a version, such as TASK@v1.0.0, or a commit.")
    paths = pipeline_paths([run, find_run("HEAD")], code=False)
    _refuse_edits(run, paths)
    tasks = _new_models(run)
    if not tasks:
        _require_unfinished(run)
        return Shipment([], None, _check_out())
    shipment = _ship(run, tasks, paths, f"Roll back to {run.name}: {', '.join(tasks)}")
    shipment.warnings.extend(
        f"`sortgate check` now fails for {result.task}, on {result.check}: {result.found}"
        for result in check(find_run("HEAD"))
        if not result.passed
    )
    return shipment


def _ship(run: Run, tasks: list[str], paths: list[str], message: str) -> Shipment:
    for task in tasks:
        if run.is_smoke(task):
            raise SortgateError(f"{run.name} is a smoke run of {task}, which can never be put in prod.")
        run.cached(Paths(task).bundle / MANIFEST)  # A tag is no use without the bundle.
    head = find_run("HEAD")
    earlier = [
        old for task in tasks for old in _current_models(head, task) if task in _changed_tasks(run, old)
    ]

    tags: list[str] = []
    advice: list[str] = []
    with _commit_files(run, paths, message) as commit, ExitStack() as undo:
        for task in tasks:
            for tag, target in plan_tags(task, Run(run.name, commit)).items():
                if not succeeds("show-ref", "--verify", f"refs/tags/{tag}"):
                    undo.callback(succeeds, "tag", "--delete", tag)
                create_tag(tag, target, message)
                tags.append(tag)
            advice += fetching_advice(task, tags[-1])
        undo.pop_all()

    warnings = []
    for task in tasks:
        own = Certificate.from_json(json.loads(run.cached(Paths(task).bundle / CERTIFICATE)))
        warnings += [f"{task}: {c.missed}" for c in (own.answer, own.sublabel) if c and c.missed]
    return Shipment(tags, str(earlier[0].commit)[:10] if earlier else None, warnings + advice + _check_out())


def _check_out() -> list[str]:
    """Run `dvc checkout`, and return a warning if it fails."""
    try:
        dvc("checkout")
    except SortgateError as error:
        return [f"data/ may not hold this run yet: run `dvc pull`. {error}"]
    return []


def _require_unfinished(run: Run) -> None:
    """Refuse a run whose models are committed and tagged, unless its checkout is still to do."""
    status = _status(Path())
    if not any(_bundle_states(status, task) & {"modified", "deleted"} for task in run.tasks):
        raise SortgateError(f"{run.name} holds the models that are in prod already.")


def _new_models(run: Run) -> list[str]:
    """Return the tasks whose model the run would replace in HEAD, or else those that are not in prod."""
    return _changed_tasks(run, find_run("HEAD")) or [
        task for task in run.tasks if task in _changed_tasks(run, in_production(task))
    ]


def _changed_tasks(run: Run, other: Run | None) -> list[str]:
    return [t for t in run.tasks if not other or other.digest(Paths(t).bundle) != run.digest(Paths(t).bundle)]


def _current_models(head: Run, task: str) -> list[Run]:
    """Return HEAD's and prod's models, which a pull request or a `gto assign` can make differ."""
    runs = [run for run in (head, in_production(task)) if run and task in run.tasks]
    return list({run.digest(Paths(task).bundle): run for run in runs}.values())


def _loosened_checks(arm: Run, head: Run, task: str) -> Iterator[Result]:
    """Yield a failure for each quality check that the arm drops or loosens."""
    own, prefix = arm.params(task), f"tasks.{task}.report.gates."
    for key, bound in head.params(task).items():
        if key.startswith(prefix) and bound is not None:
            found = own.get(key)
            if found is None or (found < bound if key.endswith(".min") else found > bound):
                yield Result(task, "checks kept", f"{key} is {bound}", f"loosened to {found}", False)


def _not_worse(arm: Run, current: Run, task: str, split: str | Path) -> Iterator[Result]:
    """Compare accuracy, F1 and coverage. ECE has its quality check, and risk has the certificate."""
    watched: tuple[str, ...] = ("accuracy", MACRO_F1)
    if risk_budget(arm, task) == risk_budget(current, task):
        watched += ("coverage",)
    comparison = compare(current, arm, task, split)
    for difference in comparison.differences:
        if difference.figure.startswith(watched) and (gap := difference.b_minus_a):
            found = f"{gap.value:+.3f} ({gap.low:+.3f} to {gap.high:+.3f}) on {gap.rows:,} {split} rows"
            needs = f"not clearly below {current.name}"
            yield Result(task, difference.figure, needs, found, difference.verdict != "worse")


def _require_commit(run: Run) -> None:
    if not run.commit:
        raise SortgateError(
            "Name an experiment or a git revision. `dvc exp save` makes one of the workspace."
        )


def _refuse_edits(run: Run, paths: list[str]) -> None:
    if edited := _edited_files(run, paths):
        raise SortgateError(
            f"The work tree has uncommitted edits to {some(edited, most=5)} that are not {run.name}'s. "
            "Commit or stash them first. If they are another experiment's, DVC has kept a copy."
        )


def pipeline_paths(runs: Iterable[Run], *, code: bool) -> list[str]:
    """Return the runs' outputs, params and lock, and with `code` their inputs and dvc.yaml too."""
    sections = ("outs", "deps") if code else ("outs",)
    named = {item["path"] for run in runs for s in run.stages.values() for k in sections for item in s[k]}
    return sorted(named | {"params.yaml", "dvc.lock", *(["dvc.yaml"] if code else [])})


def _newer_files(run: Run, paths: list[str]) -> list[str]:
    """Return the files that HEAD has changed since the run left it, and that the run would change back."""
    base = git("merge-base", "HEAD", str(run.commit))
    return _in_neither(_files_at("HEAD", paths), _files_at(base, paths), _files_at(str(run.commit), paths))


def _edited_files(run: Run, paths: list[str]) -> list[str]:
    """Return the files that, on disk or staged, are neither HEAD's nor the run's."""
    names = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths).split("\0")
    names = [name for name in names if Path(name).is_file()]
    on_disk = dict(zip(names, git("hash-object", "--", *names).split(), strict=True))
    known = _files_at("HEAD", paths), _files_at(str(run.commit), paths)
    staged = _hashes(git("ls-files", "--stage", "-z", "--", *paths), field=1)
    return sorted({*_in_neither(on_disk, *known), *_in_neither(staged, *known)})


@contextmanager
def _commit_files(run: Run, paths: list[str], message: str) -> Iterator[str]:
    """Commit the run's files, and yield the new HEAD. On failure, restore the files, the index and HEAD."""
    if not has_identity():
        raise SortgateError("git does not know who you are. Set `git config user.name` and `user.email`.")
    head, wanted = git("rev-parse", "HEAD"), _files_at(str(run.commit), paths)
    current = _files_at(head, paths)
    changed = _in_neither(wanted, current, current)
    with ExitStack() as undo:
        if changed:
            undo.callback(git, "read-tree", git("write-tree"))
            for path in map(Path, changed):
                if path.is_file():
                    undo.callback(path.write_bytes, path.read_bytes())
                else:
                    undo.callback(path.unlink, missing_ok=True)
            git("reset", "--quiet", "--", *changed)  # So that git knows each file that it must delete.
            git("restore", "--source", str(run.commit), "--staged", "--worktree", "--", *changed)
            undo.callback(_return_to, head)  # First, as an interruption may come once git has committed.
            git("commit", "--only", "--message", message, "--", *changed)
        yield git("rev-parse", "HEAD")
        undo.pop_all()


def _return_to(commit: str) -> None:
    if git("rev-parse", "HEAD") != commit:
        succeeds("reset", "--soft", commit)


def _in_neither(files: Files, first: Files, second: Files) -> list[str]:
    return sorted(p for p in files | first | second if files.get(p) not in (first.get(p), second.get(p)))


def _files_at(commit: str, paths: list[str]) -> Files:
    return _hashes(git("ls-tree", "-r", "-z", commit, "--", *paths), field=2)


def _hashes(listing: str, field: int) -> Files:
    entries = (line.split("\t", 1) for line in listing.split("\0") if line)
    return {path: details.split()[field] for details, path in entries}
