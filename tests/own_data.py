"""Small generated data sets, in the forms that users bring."""

import csv
import json
import random
from pathlib import Path

TOPICS = {
    ("billing", "invoice"): "invoice amount due payable total",
    ("billing", "refund"): "refund returned overcharged credit money",
    ("claim", "fire"): "fire smoke burnt flames kitchen",
    ("claim", "water"): "water leak pipe flooded ceiling",
}
FILLER = "please we you the our today about with from this that soon again dear thanks regards week"
STREETS = ["Main", "Oak", "Pine", "Maple", "Cedar", "Elm", "Lake", "Hill", "Park", "Mill"]
CITIES = ["Salem", "Dover", "Austin", "Reno", "Boise", "Provo"]


def messages(count: int) -> list[dict[str, str]]:
    """Distinct and easy to tell apart."""
    rng, rows = random.Random(0), []
    for i in range(count):
        (label, sublabel), topic = list(TOPICS.items())[i % len(TOPICS)]
        words = [*rng.choices(topic.split(), k=5), *rng.choices(FILLER.split(), k=7)]
        rows.append({"text": " ".join(rng.sample(words, len(words))), "label": label, "sublabel": sublabel})
    return rows


def write_csv(path: Path, rows: list[dict[str, str]], **names: str) -> Path:
    """`names` renames columns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[names.get(key, key) for key in rows[0]], *map(dict.values, rows)])
    return path


def write_tree(folder: Path, rows: list[dict[str, str]], levels: int = 2) -> Path:
    for i, row in enumerate(rows):
        path = folder.joinpath(*[row["label"], row["sublabel"]][:levels], f"{i}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(row["text"])
    return folder


def write_spans(path: Path, count: int) -> Path:
    rng, lines = random.Random(0), []
    for number in rng.sample(range(1, 10_000), count):
        parts = {"number": str(number), "street": f"{rng.choice(STREETS)} St", "city": rng.choice(CITIES)}
        text = " ".join(parts.values())
        spans = [[text.index(part), text.index(part) + len(part), label] for label, part in parts.items()]
        lines.append(json.dumps({"text": text, "spans": spans}) + "\n")
    path.write_text("".join(lines))
    return path


FIELDS = {
    "reason": {"type": "text", "stand_in": "n/a"},
    "topic": {"type": "choice", "choices": ["billing", "claim"]},
    "damage": {"type": "choice", "choices": ["fire", "water"], "nullable": True},
    "urgent": {"type": "yes_no"},
    "stars": {"type": "score", "min": 1, "max": 5, "within": 1},
    "tags": {"type": "set", "choices": ["photo", "receipt"]},
    "confidence": {"type": "confidence", "stand_in": 0.5},
}
_STARS = {"awful": 1, "middling": 3, "splendid": 5}


def tickets(count: int, seed: int = 0) -> list[str]:
    """Texts whose words decide every one of `FIELDS`."""
    rng, texts = random.Random(seed), []
    for _ in range(count):
        words = [*rng.sample(rng.choice(list(TOPICS.values())).split(), 3), rng.choice(list(_STARS))]
        words += [word for word in ("immediately", "photo", "receipt") if rng.random() < 0.4]
        words += rng.choices(FILLER.split(), k=4)
        texts.append(" ".join(rng.sample(words, len(words))))
    return texts


def ticket_answer(text: str) -> dict:
    words = set(text.split())
    topic, kind = next(names for names, own in TOPICS.items() if words & set(own.split()))
    return {
        "reason": f"It says {text.split()[0]}.",
        "topic": topic,
        "damage": kind if topic == "claim" else None,
        "urgent": "immediately" in words,
        "stars": next(stars for word, stars in _STARS.items() if word in words),
        "tags": sorted(words & {"photo", "receipt"}),
        "confidence": 0.9,
    }


def write_tickets(path: Path, texts: list[str]) -> Path:
    """Write them with their answers, as a spreadsheet would hold them."""
    answers = [{"text": text, **ticket_answer(text)} for text in texts]
    return write_csv(path, [answer | {"tags": "; ".join(answer["tags"])} for answer in answers])
