"""Markdown in which a user's text stays text."""

import re


def escape(value: object) -> str:
    """An underscore within a word is already text."""
    return re.sub(r"[\\`*\[\]<>|&~]|\b_|_\b", r"\\\g<0>", " ".join(str(value).split()))
