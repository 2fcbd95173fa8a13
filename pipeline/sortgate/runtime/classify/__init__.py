"""Serving a classifier: a type, and a subclass within it."""
