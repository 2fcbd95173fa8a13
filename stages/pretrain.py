"""Pre-train the encoder on the training text, without labels. Objective `none` passes it on as it is."""

from functools import partial
from pathlib import Path

import torch

from sortgate.data.text import TrainingText
from sortgate.runtime.files import read_json, write_json
from sortgate.runtime.tokenizer import FrozenTokenizer
from sortgate.task import Task, run
from sortgate.training.batches import streamed
from sortgate.training.encoder import initial_encoder
from sortgate.training.loop import History
from sortgate.training.pretrain import pretraining
from sortgate.training.runners.job import Job
from sortgate.training.runners.launch import launch


def main(task: Task) -> None:
    params, paths = task.params, task.paths
    torch.manual_seed(params.pretrain.seed)
    tokenizer = FrozenTokenizer(paths.tokenizer)
    encoder = initial_encoder(params.encoder, paths.encoder, tokenizer, params.inputs.sequence_tokens)

    def finish(history: History, _: object = None) -> None:
        encoder.save_pretrained(paths.pretrain)
        write_json(paths.pretrain / "work.json", history.work)

    if params.pretrain.objective == "none":
        finish(History())
        return
    tokenise = partial(task.kind.corpus.tokenise, tokenizer=tokenizer, settings=params.inputs)
    feed = streamed(TrainingText(paths.dataset), tokenise, params.pretrain)
    mask_id = read_json(paths.special_ids)["mask"]
    course = pretraining(encoder, feed, params.pretrain, mask_id, params.inputs.sequence_tokens)
    launch(Job(Path(__file__), task), course, finish)


if __name__ == "__main__":
    run(main)
