"""Fine-tuning, beside `transformers.Trainer` at its defaults: one network, one loss and the same windows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from transformers import PrinterCallback, Trainer, TrainingArguments

from benchmarks.peers.timing import Line, apart, seconds
from sortgate.data.rows import read_split
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.files import read_json
from sortgate.task import load_tasks
from sortgate.train.classify.network import ClassifierTrainer, Window
from sortgate.train.encoder import load_encoder
from sortgate.train.kinds import TrainingData
from sortgate.train.loop import Checkpoints, train
from sortgate.train.objectives import finetuning

ROWS = 384


class Wrapped(torch.nn.Module):
    def __init__(self, ours: ClassifierTrainer) -> None:
        super().__init__()
        self.network, self.loss = ours.network, ours.loss

    def forward(self, batch: Sequence[Window]) -> dict[str, torch.Tensor]:
        return {"loss": self.loss(batch)}


def tokens_a_second(changes: dict[str, Any] | None) -> float:
    """Of sortgate, with these changes to the task's settings. None is the peer. Padding does not count."""
    task, rng = load_tasks()["licenses"], np.random.default_rng(0)
    paths, labels, tokenizer = task.paths, read_json(task.paths.labels), FrozenTokenizer(task.paths.tokenizer)
    groups = list({row.group: row for row in read_split(paths.dataset, "train")}.values())
    rows = [groups[i] for i in rng.permutation(len(groups))[:ROWS]]
    data = TrainingData(labels, tokenizer, rows, rows[:1], np.load(paths.lexical))
    ours = ClassifierTrainer(
        load_encoder(paths.pretrain, tokenizer), data, task.params.inputs, task.params.finetune
    )
    windows = ours.examples(rng)
    with TemporaryDirectory() as scratch:
        if changes is None:
            arguments = TrainingArguments(scratch, num_train_epochs=1, save_strategy="no", disable_tqdm=True)
            arguments.remove_unused_columns = False
            trainer = Trainer(Wrapped(ours), arguments, lambda batch: {"batch": batch}, windows)
            trainer.remove_callback(PrinterCallback)
            taken = seconds(trainer.train)
        else:
            plan = finetuning(ours, task.params.finetune.model_copy(update=changes | {"epochs": 1}), None)
            taken = seconds(lambda: train(plan, Checkpoints(Path(scratch))))
    return sum(len(window.ids) for window in windows) / taken


def measure() -> Iterator[Line]:
    theirs = apart(tokens_a_second, None)
    yield Line("fine-tuning tokens a second", apart(tokens_a_second, {}), theirs)
    yield Line("the same, held to fp32", apart(tokens_a_second, {"precision": "fp32"}), theirs)
