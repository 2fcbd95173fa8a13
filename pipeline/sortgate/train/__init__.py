"""Train a model. `fit` does it in one call, and `steps` holds what it shares with the stages of dvc.yaml."""
