"""Pre-train the encoder on the training text, without labels. Objective `none` passes it on as it is."""

import torch

from sortgate.data.rows import read_training_text
from sortgate.models.encoder import initial_encoder
from sortgate.runtime.files import read_json, write_json
from sortgate.runtime.tokenizer import FrozenTokenizer
from sortgate.task import Task, run
from sortgate.training.pretrain import pretrain


def main(task: Task) -> None:
    params, paths = task.params, task.paths
    torch.manual_seed(params.pretrain.seed)
    tokenizer = FrozenTokenizer(paths.tokenizer)
    encoder = initial_encoder(params.encoder, paths.encoder, tokenizer, params.inputs.max_tokens)
    losses = []
    if params.pretrain.objective != "none":
        corpus = task.module("corpus").tokenise(read_training_text(paths.dataset), tokenizer, params.inputs)
        losses = pretrain(encoder, corpus, params.pretrain, read_json(paths.special_ids)["mask"])
    encoder.save_pretrained(paths.pretrain)
    write_json(paths.pretrain / "losses.json", losses)


if __name__ == "__main__":
    run(main)
