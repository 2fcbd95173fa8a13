"""Form letters of four makes, whose similarity to each other is set by how many words differ."""

import random

WORDS = 200
MAKES = ("unique", "pooled", "misread", "optional")


def letters(make: str, count: int, changes: int, seed: int = 0) -> list[str]:
    """At the default settings, 3 changes make most pairs near-duplicates, and 5 leave most just short.

    unique: fields that no other letter has, like a claim number.
    pooled: fields drawn from short lists, like a town.
    misread: half as many wrong words, at places of their own in each letter, as from a scanner.
    optional: unique fields, and each of three sentences in half of the letters.
    """
    rng, found = random.Random(f"{make}{seed}"), []
    for number in range(count):
        words = [f"word{i}" for i in range(WORDS)]
        fields = range(10, 10 + 12 * changes, 12)
        for place in rng.sample(range(WORDS), (changes + 1) // 2) if make == "misread" else fields:
            words[place] = (
                f"field{place}x{rng.randrange(20 * place) if make == 'pooled' else f'{seed}x{number}'}"
            )
        for start in (180, 160, 140) if make == "optional" else ():
            if rng.random() < 0.5:
                del words[start : start + 10]
        found.append(" ".join(words))
    return found
