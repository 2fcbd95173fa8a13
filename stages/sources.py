"""Fetch each source and the encoder, and check them against their pins."""

from sortgate.data.fetch import fetch
from sortgate.task import Task, project_root, run
from sortgate.train import steps


def main(task: Task) -> None:
    root = project_root()
    for name, pin in task.params.sources.items():
        fetch(pin, task.paths.sources / name, key=f"tasks.{task.name}.sources.{name}", root=root)
    steps.fetch_encoder(task, root)


if __name__ == "__main__":
    run(main)
