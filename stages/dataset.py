"""Normalise, group, split and audit the rows."""

from sortgate.data.readers import read_rows
from sortgate.task import Task, run
from sortgate.train import steps


def main(task: Task) -> None:
    rows = read_rows(task.sources, task.params.dataset)
    manifest = steps.dataset(task, rows, task.sources, task.paths.ledger)

    for split, counts in manifest["splits"].items():
        print(f"{split}: {counts['rows']} rows in {counts['groups']} groups")
    for name, rows in manifest["extra_rows"].items():
        print(f"{name}: {rows} rows")
    for reason, dropped in manifest["dropped"].items():
        print(f"left out: {dropped['rows']} rows ({reason})")
    for finding in manifest["audit"].values():
        if finding["rows"]:
            print(f"warning: in {finding['rows']} of the rows, {finding['meaning']}")


if __name__ == "__main__":
    run(main)
