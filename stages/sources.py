"""Fetch each source and the encoder, and check them against their pins."""

from sortgate.data.fetch import fetch
from sortgate.runtime.files import write_json
from sortgate.task import Task, project_root, run


def main(task: Task) -> None:
    key, root = f"tasks.{task.name}", project_root()
    for name, pin in task.params.sources.items():
        fetch(pin, task.paths.sources / name, key=f"{key}.sources.{name}", root=root)
    if encoder := task.params.encoder.pin:
        fetch(encoder, task.paths.encoder, key=f"{key}.encoder.pin", root=root, repo_type="model")
    write_json(task.paths.encoder / "pin.json", encoder and encoder.record())


if __name__ == "__main__":
    run(main)
