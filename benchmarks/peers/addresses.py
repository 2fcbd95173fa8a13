"""Addresses, beside `usaddress`. It has one thread, so sortgate gets one.

Neither set was trained on. The labelled rows were collected because parsers found them hard, so the tagger
often needs its encoder. The OpenAddresses points are everyday addresses, as their source spells them.
"""

import time
from collections.abc import Iterator
from functools import partial

import usaddress

import sortgate
from benchmarks.peers.timing import Line, in_turn, one_thread
from sortgate.data.rows import HELD_OUT, read_split
from sortgate.examples.addresses import Options, split_points
from sortgate.examples.addresses.archives import read_points
from sortgate.task import load_tasks


def peer(texts: list[str]) -> list:
    return [usaddress.parse(text) for text in texts]


def measure() -> Iterator[Line]:
    one_thread()
    task = load_tasks()["addresses"]
    gate, options = sortgate.load(task.paths.bundle), Options(**task.params.dataset.options)
    _, points = split_points(read_points(task.sources["points"]), options.resolver_share, options.seed)
    rows = [row for split in HELD_OUT for row in read_split(task.paths.dataset, split, all_rows=True)]
    for name, items in (("labelled", rows), ("everyday", points)):
        texts = [item.text for item in items]
        works = partial(gate.predict, texts), partial(peer, texts)
        ours, theirs = in_turn(*works, rounds=31, clock=time.process_time)
        yield Line(f"{name} addresses a CPU second", len(texts) / ours, len(texts) / theirs)
