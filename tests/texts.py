"""Random texts that share no shingle, and near copies of them."""

import random

from sortgate.data.rows import Row


def text(seed: object, words: int = 60) -> str:
    rng = random.Random(str(seed))
    return " ".join(f"w{rng.randrange(10_000)}" for _ in range(words))


def near_copy(original: str, mark: object = "") -> str:
    """One more word, so a Jaccard similarity of 0.98 at 60 words."""
    return f"{original} postscript{mark}"


def distinct_rows(count: int, labels: tuple[str, ...] = ("claim", "invoice"), prefix: str = "r") -> list[Row]:
    return [
        Row(id=f"{prefix}{i}", text=text(f"{prefix}{i}"), label=labels[i % len(labels)]) for i in range(count)
    ]
