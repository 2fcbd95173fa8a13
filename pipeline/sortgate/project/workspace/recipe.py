"""What `init` reads off the data to choose a recipe: its size, its language, and how long its texts are."""

import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from sortgate.data.rows import SPLITS, Row
from sortgate.runtime.text import words

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 2000, 2000
_CHARACTERS_PER_TOKEN = 4
_ENGLISH = re.compile(
    "the|and|of|to|for|with|that|this|it|your?|my|what|how|can|be|are|have|not|from|on|at|by"
)
_SHARES = {  # Up to so many groups.
    1500: (0.58, 0.12, 0.22, 0.08),
    5000: (0.69, 0.1, 0.16, 0.05),
    30_000: (0.73, 0.07, 0.17, 0.03),
    math.inf: (0.85, 0.04, 0.08, 0.03),
}


@dataclass(frozen=True, kw_only=True)
class Profile:
    rows: int = 1
    groups: int = 1
    tokens: tuple[int, ...] = (1,)
    """Roughly, in each text of a sample."""
    english: bool = True
    prose: bool = True
    """False for text such as addresses and log lines, where a pretrained encoder has little to offer."""

    @property
    def long(self) -> bool:
        """Documents, and not messages of a sentence or two."""
        return median(self.tokens) > 64

    def preset(self, kind: str) -> str:
        if kind == "tag" and not self.prose:
            return "scratch"
        return "default" if self.english else "multilingual"

    def shares(self, cross_validate: bool = False) -> dict[str, float]:
        """Certifying and choosing take a number of rows, so their share falls as the data grows."""
        train, validation, *rest = next(shares for most, shares in _SHARES.items() if self.groups < most)
        if cross_validate:
            train, validation = round(train + validation, 2), 0
        return dict(zip(SPLITS, (train, validation, *rest), strict=True))

    def epochs(self, *, steps: int, batch_size: int, least: int, most: int) -> int:
        """Enough for about that many steps, since a pass over a small data set is only a few."""
        return min(
            max(math.ceil(steps / math.ceil(self.rows * self.shares()["train"] / batch_size)), least), most
        )

    def texts_in(self, *, tokens: int) -> int:
        return math.ceil(tokens / fmean(self.tokens))


def profile(rows: Sequence[Row], groups: int) -> Profile:
    texts = random.Random(0).sample(sorted(row.text for row in rows), min(len(rows), _SAMPLE_ROWS))
    found = [word for text in texts for word in words(text[:_SAMPLE_CHARACTERS])] or [""]
    spelt = [word for word in found if word.isalpha()] or [""]
    return Profile(
        rows=len(rows),
        groups=groups,
        tokens=tuple(len(text) // _CHARACTERS_PER_TOKEN + 2 for text in texts),
        english=fmean(not word.isascii() for word in spelt) < 0.03
        and fmean(bool(_ENGLISH.fullmatch(w)) for w in spelt) > 0.05,
        prose=fmean(any(map(str.isdigit, word)) for word in found) < 0.18,
    )
