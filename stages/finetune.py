"""Fine-tune the encoder and its heads, and keep the epoch that validation selects."""

from pathlib import Path

import numpy as np
import torch

from sortgate.data.rows import read_split, read_training_rows
from sortgate.runtime.files import read_json, write_json
from sortgate.runtime.tokenizer import FrozenTokenizer
from sortgate.task import Task, run
from sortgate.training.encoder import load_encoder, save_checkpoint
from sortgate.training.finetune import finetuning, keep_selected
from sortgate.training.loop import Checkpoints, History
from sortgate.training.runners.job import Job
from sortgate.training.runners.launch import launch


def main(task: Task) -> None:
    params, paths = task.params, task.paths
    torch.manual_seed(params.finetune.seed)
    tokenizer, labels = FrozenTokenizer(paths.tokenizer), read_json(paths.labels)
    train, validation = read_training_rows(paths.dataset), read_split(paths.dataset, "validation")
    network = task.kind.network.build(load_encoder(paths.pretrain, tokenizer), labels)
    with np.load(paths.lexical) as lexical:
        supervision = task.kind.finetune.supervise(
            network, labels, tokenizer, train, validation, params, lexical
        )

    def finish(history: History, checkpoints: Checkpoints) -> None:
        curve = keep_selected(supervision, history.curve, checkpoints)
        spec = {
            "kind": params.kind,
            "labels": labels,
            "inputs": supervision.inputs,
            "tokenizer_sha256": tokenizer.sha256,
        }
        save_checkpoint(network, spec, paths.finetune)
        write_json(paths.finetune / "curve.json", curve)
        write_json(paths.finetune / "work.json", history.work)

    course = finetuning(supervision, params.finetune, read_json(paths.special_ids)["mask"])
    launch(Job(Path(__file__), task), course, finish)


if __name__ == "__main__":
    run(main)
