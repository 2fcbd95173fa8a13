"""Freeze the task's one tokenizer: the pinned encoder's, or one trained on the training text."""

from itertools import islice

from sortgate.data.rows import TrainingText
from sortgate.task import Task, run
from sortgate.train.tokenizer import copy_tokenizer, train_tokenizer

_MAX_TEXTS = 1_000_000  # SentencePiece holds its sample in memory.


def main(task: Task) -> None:
    folder = task.paths.tokenizer.parent
    if task.params.encoder.pin:
        copy_tokenizer(task.paths.encoder, folder)
    else:
        text = TrainingText(task.paths.dataset)
        train_tokenizer(islice(text, 0, None, 1 + len(text) // _MAX_TEXTS), task.params.tokenizer, folder)


if __name__ == "__main__":
    run(main)
