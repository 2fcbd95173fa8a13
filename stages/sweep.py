"""Certify the thresholds at which the model, and for comparison the baseline, may answer alone."""

from sortgate.task import Task, run
from sortgate.train import steps


def main(task: Task) -> None:
    print(*steps.sweep(task).describe(), sep="\n")


if __name__ == "__main__":
    run(main)
