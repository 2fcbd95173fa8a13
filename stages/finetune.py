"""Fine-tune the encoder and its heads, and keep the epoch that validation selects."""

from pathlib import Path

import torch

from sortgate.data.rows import read_training_rows, read_validation, unlabelled_text
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.files import read_arrays, read_json, write_arrays, write_json
from sortgate.task import Task, run
from sortgate.train.encoder import load_encoder, save_checkpoint
from sortgate.train.finetune import finetuning, keep_selected
from sortgate.train.loop import Checkpoints, History
from sortgate.train.runners import Job
from sortgate.train.runners.launch import launch


def main(task: Task) -> None:
    params, paths = task.params, task.paths
    torch.manual_seed(params.finetune.seed)
    tokenizer, labels = FrozenTokenizer(paths.tokenizer), read_json(paths.labels)
    train, validation = read_training_rows(paths.dataset), read_validation(paths.dataset)
    lexical = read_arrays(paths.lexical) | read_arrays(paths.held_out[0])
    network = task.kind.network.build(load_encoder(paths.pretrain, tokenizer), labels)
    supervision = task.kind.finetune.supervise(
        network, labels, tokenizer, train, validation, params, lexical, unlabelled_text(paths.dataset)
    )

    def finish(history: History, checkpoints: Checkpoints | None = None) -> None:
        kept = supervision.conclude(
            keep_selected(supervision, history.curve, checkpoints) if checkpoints else []
        )
        spec = {
            "kind": params.kind,
            "labels": labels,
            "inputs": supervision.inputs,
            "tokenizer_sha256": tokenizer.sha256,
        }
        save_checkpoint(supervision.network, spec, paths.finetune)
        for name, arrays in kept.arrays.items():
            write_arrays(paths.finetune / f"{name}.npz", arrays)
        write_json(paths.finetune / "curve.json", kept.curve)
        write_json(paths.finetune / "work.json", history.work)

    if not params.finetune.epochs:
        finish(History())
        return
    course = finetuning(supervision, params.finetune, read_json(paths.special_ids)["mask"])
    launch(Job(Path(__file__), task), course, finish)


if __name__ == "__main__":
    run(main)
