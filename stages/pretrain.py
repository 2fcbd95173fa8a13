"""Pre-train the encoder on the training text, without labels. Objective `none` passes it on as it is."""

from pathlib import Path

from sortgate.task import Task, run
from sortgate.train import steps
from sortgate.train.runners import Job


def main(task: Task) -> None:
    steps.pretrain(task, Job(Path(__file__), task).launch)


if __name__ == "__main__":
    run(main)
