"""Markdown in which a user's text stays text."""

import re


def escape(value: object) -> str:
    """Escape a value for one line of Markdown. An underscore within a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&~]|\b_|_\b", r"\\\g<0>", " ".join(str(value).split()))
