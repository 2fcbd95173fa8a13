"""Why a call gave no answer: whose fault it is, and what may be said of it without a key or the input.

Servers agree on no status for a spend limit or for moderation, so an error's words count too. One that is not
understood stays open, since only a fault of the input may count against the gate.
"""

import os
import re
from enum import StrEnum

from sortgate.errors import printable

_SHOWN_CHARACTERS = 400


class Fault(StrEnum):
    SETUP = "setup"
    """Of the key, the provider's bill, the model's name or the URL. Every input fails until a person acts."""
    OUTAGE = "outage"
    """It may pass by itself."""
    REJECTED = "rejected"
    """The server would not take the request, for a reason that is not understood."""
    CUT_OFF = "cut_off"
    """The server cut the answer or the prompt short."""
    REFUSED = "refused"
    """The server will never take this input."""
    INVALID = "invalid"
    """The reply holds no answer."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    """Compile patterns in which a space also stands for what joins the words of a code."""
    return re.compile("|".join(patterns).replace(" ", r"[\s_-]?"), re.IGNORECASE)


_SPENT = _any_of(
    "insufficient (quota|fund)", "usage limit", "budget", "spend", "credit(?! card)", "balance(?!r)"
)
_BAD_KEY = _any_of(
    "(invalid|incorrect|expired|missing|wrong) (api )?key",
    "key (is |has |was )?(not valid|invalid|expired|disabled|revoked|blocked)",
    "unauthenticated|authentication",
)
_BAD_SETUP = _any_of(
    _SPENT.pattern,
    _BAD_KEY.pattern,
    "billing|quota|payment|subscription|(usage|cost|daily|monthly|hard|key) (limit|cap)",
    "suspend|deactivated|terminated|banned|(account|organization|project).{0,30}(disabled|blocked|flagged)",
    "(invalid|unknown|no such|valid) model|model.{0,60}(not (found|exist)|decommissioned)",
)
MODERATED = _any_of(
    "content (filter|policy|management|exists risk|blocked)|usage (polic|guideline)|policy violation",
    "moderation|flagged|safety|guardrail|prohibited|inappropriate|sensitive (content|word|information)",
)
TOO_LONG = _any_of(
    "context (length|size|window|limit)|(prompt|input|string|message).{0,30}too (long|large)",
    "input token count|too large for model|maximum prompt length",
)
_OUTPUT_LIMIT = _any_of("output limit was reached", "max (completion )?tokens reached")

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_LIKE_A_KEY = re.compile(
    r"\b(?:sk|xai|gsk|hf)[-_][\w*.-]+|[\w-]*\*{3,}[\w-]*|\b(?=[\w-]*\d)[\w-]{32,}"
    r"|(?<=Bearer )\S+|(?<=key=)[^\s&]+|(?<=://)[^\s/@]+(?=@)"
)


def classify(status: int, said: str) -> Fault:
    """Say whose fault an error is, from its HTTP status and all its words. 200 is an error with no status."""
    if status == 429:  # A rate limit's message may speak of quotas and billing too.
        return Fault.SETUP if _SPENT.search(said) else Fault.OUTAGE
    if status in (408, 409, 425) or status >= 498:
        return Fault.OUTAGE
    if status not in (200, 400, 403, 413, 422, 451) or _BAD_SETUP.search(said):
        return Fault.SETUP
    if status == 413 or MODERATED.search(said) or TOO_LONG.search(said):
        return Fault.REFUSED
    if _OUTPUT_LIMIT.search(said):
        return Fault.CUT_OFF
    return {200: Fault.OUTAGE, 403: Fault.SETUP}.get(status, Fault.REJECTED)


def advice(status: int, said: str) -> str:
    """Say what to do about a server's error, where its own message may not."""
    fault = classify(status, said)
    if fault is Fault.SETUP and (status == 401 or _BAD_KEY.search(said)):
        return "Check OPENAI_API_KEY."
    if status in (404, 405):
        return "Check teacher.model and OPENAI_BASE_URL."
    if fault is Fault.REFUSED and not MODERATED.search(said):
        return "Lower teacher.max_characters."
    return ""


def shown(said: str) -> str:
    """Return another party's words as one short line, with no secret of ours, or anything like one."""
    line = " ".join(printable(said[: 4 * _SHOWN_CHARACTERS]).split())
    for name, secret in os.environ.items():
        if name == "OPENAI_API_KEY" or (_SECRET_NAME.search(name) and len(secret) >= 8):
            line = without(line, secret.strip())
    line = _LIKE_A_KEY.sub("***", line)
    return line if len(line) <= _SHOWN_CHARACTERS else f"{line[:_SHOWN_CHARACTERS]}..."


def without(said: str, secret: str, run: int = 12) -> str:
    """Put stars for the secret, and for each stretch of `run` characters that is a part of it."""
    if len(secret) < run:
        return re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", said) if secret else said
    hidden = [False] * len(said)
    for start in range(len(said) - run + 1):
        if said[start : start + run] in secret:
            hidden[start : start + run] = [True] * run
    masked = "".join("\0" if hide else character for character, hide in zip(said, hidden, strict=True))
    return re.sub("\0+", "***", masked)
