"""Test figures with their intervals, quality gates, plots, an HTML page and a model card."""
