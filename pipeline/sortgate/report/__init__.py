"""Test figures with their intervals, quality checks, plots, an HTML page and a model card."""
