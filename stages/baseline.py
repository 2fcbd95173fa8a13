"""Fit the cheap lexical model: the one to beat, and the encoder's partner in the fusion."""

from sortgate.task import Task, run
from sortgate.train import steps


def main(task: Task) -> None:
    steps.baseline(task)


if __name__ == "__main__":
    run(main)
