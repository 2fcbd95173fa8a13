"""Fit fusion weights, temperatures and guards on validation, and score the rows that certify."""

from sortgate.task import Task, run
from sortgate.train import steps


def main(task: Task) -> None:
    steps.calibrate(task)


if __name__ == "__main__":
    run(main)
