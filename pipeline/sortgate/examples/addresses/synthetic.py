"""Synthetic addresses: a label sequence, a value for each label, then the mess of typing."""

from collections.abc import Iterable, Iterator, Sequence
from random import Random

from sortgate.data.rows import Row
from sortgate.examples.addresses.archives import ZipCode
from sortgate.examples.addresses.fields import Field
from sortgate.examples.addresses.grammar import Grammar
from sortgate.examples.addresses.mess import mailing_line, type_out
from sortgate.examples.addresses.pools import build_pools
from sortgate.examples.addresses.vocabulary import STATES


def synthesise(
    train: Sequence[Row], streets: Iterable[str], zip_codes: Sequence[ZipCode], count: int, rng: Random
) -> Iterator[Row]:
    # Drawing a ZIP code, not a city, makes large cities common.
    places = [place for place in zip_codes if place.is_standard and place.state in STATES]
    grammar = Grammar(build_pools(train, streets, places), rng)
    layouts = [[span.label for span in row.spans] for row in train if row.spans]
    for number in range(count):
        place = rng.choice(places)
        cities = place.aliases if place.aliases and rng.random() < 0.25 else [place.city]
        grammar.pools |= {"city": cities, "state": [place.state], "zip": [place.code]}
        id, kind = f"synthetic-{number}", rng.random()
        if kind < 0.15:
            yield mailing_line(id, _fill(grammar.expand("postal_layout").split(), grammar, rng), rng)
        else:
            layout = rng.choice(layouts) if layouts and kind < 0.67 else grammar.expand("layout").split()
            yield type_out(id, _fill(_disturb(layout, rng), grammar, rng), rng, typo_rate=0.04)


def _disturb(layout: Sequence[str], rng: Random) -> list[str]:
    """Now and then drop a field, or move one. A house number stays in front of its street."""
    labels = list(layout)
    movable = [i for i, label in enumerate(labels) if label not in ("house_number", "street")]
    chance = rng.random()
    if len(labels) > 1 and movable and chance < 0.08:
        label = labels.pop(rng.choice(movable))
        if chance < 0.015:
            gaps = [i + 1 for i, other in enumerate(labels) if other != "house_number"]
            labels.insert(rng.choice([0, *gaps]), label)
    return labels


def _fill(labels: Sequence[str], grammar: Grammar, rng: Random) -> list[Field]:
    fields: list[Field] = []
    if list(labels[:2]) == ["street", "street"] and rng.random() < 0.15:
        fields.append((None, grammar.expand("corner")))
    for previous, label in zip([None, *labels], labels, strict=False):
        if label == previous == "street":
            fields.append((None, grammar.expand("joiner")))
        # With no number before it, a bare name would as well be a town.
        needs_suffix = label == "street" and previous != "house_number" and labels.count("street") == 1
        fields.append((label, grammar.expand("whole_street" if needs_suffix else label)))
    return fields
