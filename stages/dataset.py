"""Normalise, group, split and audit the rows."""

from sortgate.data.build import FORMAT_VERSION, build_dataset
from sortgate.data.readers import read_rows
from sortgate.data.rows import read_split
from sortgate.runtime.files import sha256_files, write_json
from sortgate.task import Task, run


def main(task: Task) -> None:
    kind, settings, paths = task.kind.dataset, task.params.dataset, task.paths
    cleaned = kind.clean(read_rows(task.sources, settings), settings)
    account = build_dataset(cleaned, settings, paths.dataset, task.sources, paths.ledger)
    write_json(paths.labels, kind.label_set(read_split(paths.dataset, "train")))

    pins = {name: pin.record() for name, pin in sorted(task.params.sources.items())}
    manifest = {
        "format_version": FORMAT_VERSION,
        "sources": pins,
        **account,
        "files": sha256_files(paths.dataset),
    }
    write_json(paths.manifest, manifest)

    for split, counts in account["splits"].items():
        print(f"{split}: {counts['rows']} rows in {counts['groups']} groups")
    for name, rows in account["extra_rows"].items():
        print(f"{name}: {rows} rows")
    for reason, dropped in account["dropped"].items():
        print(f"left out: {dropped['rows']} rows ({reason})")
    for finding in account["audit"].values():
        if finding["rows"]:
            print(f"warning: in {finding['rows']} of the rows, {finding['meaning']}")


if __name__ == "__main__":
    run(main)
