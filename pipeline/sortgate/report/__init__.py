"""Quality checks, metrics, plots, an HTML page and a model card."""
