"""Addresses, beside `usaddress`. It has one thread, so sortgate gets one."""

import os
import time
from collections.abc import Iterator

import usaddress

import sortgate
from benchmarks.peers.timing import Line, in_turn
from sortgate.data.rows import SPLITS, read_split
from sortgate.runtime.bundle import open_bundle
from sortgate.task import Paths


def measure() -> Iterator[Line]:
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    paths = Paths("addresses")
    documents = [row.document for split in SPLITS for row in read_split(paths.dataset, split, all_rows=True)]
    gate, model = sortgate.load(paths.bundle), open_bundle(paths.bundle).model
    sequences = model.sequences(documents)
    theirs, ours, graph = in_turn(
        lambda: [usaddress.parse(document.text) for document in documents],
        lambda: gate.predict(documents),
        lambda: model.graph.run(sequences),
        rounds=15,
        clock=time.process_time,
    )
    for work, taken in (("addresses a CPU second", ours), ("the same, for the encoder's graph alone", graph)):
        yield Line(work, len(documents) / taken, len(documents) / theirs)
