"""The estimate for Mailroom-ML's recipe on an L4, with its windows at several lengths.

python -m benchmarks.estimate

It reported 5,068 windows of up to 8,192 tokens, and not how long they were. No weights are read.
"""

import torch
from transformers import AutoConfig, AutoModel

from benchmarks.peers.modernbert import MODEL
from sortgate.train.loop import Objective, Tokens, TrainingPlan, chunks, in_memory
from sortgate.train.objectives import encoder_flops
from sortgate.train.runners.remote import estimate
from sortgate.train.settings import LoopSettings, ModalSettings

WINDOWS, RECIPE = 5068, LoopSettings(epochs=4, batch_size=4, accumulation=8)


class Counted(Objective):
    def __init__(self) -> None:
        super().__init__()
        with torch.device("meta"):
            self.encoder = AutoModel.from_config(AutoConfig.from_pretrained(**MODEL))

    def forward(self, batch: list[Tokens], done: float) -> torch.Tensor:
        raise NotImplementedError("An estimate trains nothing.")

    def flops(self, batch: list[Tokens], done: float) -> float:
        return encoder_flops(self.encoder, batch)


def main() -> None:
    for tokens, checkpointing in ((4096, False), (8192, False), (8192, True)):
        epoch = chunks([Tokens([0] * tokens, [])] * WINDOWS, RECIPE.batch_size)
        settings = RECIPE.model_copy(update={"gradient_checkpointing": checkpointing})
        cost = estimate(
            TrainingPlan(Counted(), in_memory([epoch] * RECIPE.epochs), settings), ModalSettings(gpu="L4")
        )
        print(f"Windows of {tokens:,} tokens, gradient_checkpointing: {checkpointing}. {cost}\n")


if __name__ == "__main__":
    main()
