"""Check a trained graph against its PyTorch checkpoint, and pack what was certified into a bundle."""

from sortgate.task import Task, run
from sortgate.train import steps


def main(task: Task) -> None:
    steps.export(task)


if __name__ == "__main__":
    run(main)
