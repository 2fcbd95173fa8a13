"""Made-up rows in the layout of Mailroom-ML's corpus."""

import random

import pyarrow as pa
import pyarrow.parquet as pq

CLASSES = [("contract", "Co-Branding"), ("Merger Agreement", None), ("correspondence", "memo")]


def write_table(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), path)


def write_copy(folder):
    """Returns each row's split, file name, text, label and sublabel."""
    rng, written = random.Random(0), set()
    for split, count in (("train", 60), ("test", 9)):
        rows = [
            (split, f"{split}{i}.pdf", " ".join(f"w{rng.randrange(99)}" for _ in range(20)), *CLASSES[i % 3])
            for i in range(count)
        ]
        texts = [{"filename": name, "doc_text": text} for _, name, text, _, _ in rows]
        labels = [{"filename": r[1], "expected": r[3], "expected_subclass": r[4]} for r in reversed(rows)]
        write_table(folder / "parquet" / "default" / split / "0000.parquet", texts[:5])
        write_table(folder / "parquet" / "default" / split / "0001.parquet", texts[5:])
        write_table(folder / "parquet" / "ground_truth" / split / "0000.parquet", labels)
        written |= set(rows)
    return written
