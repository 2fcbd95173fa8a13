"""Where `pretrain` and `finetune` run: here, in several processes or on Modal, by the stage's own script."""
