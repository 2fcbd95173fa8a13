"""Freeze the task's one tokenizer: the pinned encoder's, or one trained on the training text."""

from sortgate.task import Task, run
from sortgate.train import steps


def main(task: Task) -> None:
    steps.tokenizer(task)


if __name__ == "__main__":
    run(main)
