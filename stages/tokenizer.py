"""Freeze the task's one tokenizer: the pinned encoder's, or one trained on the training text."""

from sortgate.data.rows import read_training_text
from sortgate.models.tokenizer import copy_tokenizer, train_tokenizer
from sortgate.task import Task, run


def main(task: Task) -> None:
    folder = task.paths.tokenizer.parent
    if task.params.encoder.pin:
        copy_tokenizer(task.paths.encoder, folder)
    else:
        train_tokenizer(read_training_text(task.paths.dataset), task.params.tokenizer, folder)


if __name__ == "__main__":
    run(main)
