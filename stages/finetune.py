"""Fit the probe on the frozen encoder, or train the encoder and keep the epoch that validation selects."""

from pathlib import Path

from sortgate.task import Task, run
from sortgate.train import steps
from sortgate.train.runners import Job


def main(task: Task) -> None:
    steps.freeze(task)
    steps.finetune(task, Job(Path(__file__), task).launch)


if __name__ == "__main__":
    run(main)
