"""Pre-train the encoder on the training text, without labels. Objective `none` passes it on as it is."""

from functools import partial
from pathlib import Path

import torch

from sortgate.data.rows import TrainingText
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.files import read_json, write_json
from sortgate.task import Task, run
from sortgate.train.batches import streamed
from sortgate.train.encoder import initial_encoder
from sortgate.train.loop import History
from sortgate.train.pretrain import pretraining
from sortgate.train.runners import Job
from sortgate.train.runners.launch import launch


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
