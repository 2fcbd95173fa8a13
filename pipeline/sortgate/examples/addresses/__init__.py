"""US addresses: real labelled rows, synthetic ones to train on, and two checks of a trained tagger."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random

from pydantic import NonNegativeInt, PositiveFloat

from sortgate.data.rows import Row
from sortgate.examples import Augmentation
from sortgate.examples.addresses.archives import read_points, read_unparseable, read_zip_codes, sample_iowa
from sortgate.examples.addresses.labelled import real_rows, to_row
from sortgate.examples.addresses.points import split_points, street_of
from sortgate.examples.addresses.synthetic import synthesise
from sortgate.settings import OpenShare, Settings

SOURCES = ("usaddress", "points", "zipcodes")


class Options(Settings):
    synthetic_rows: NonNegativeInt = 30_000
    """How many to draw. The few that resemble a held-out text are then dropped."""
    iowa_rows: NonNegativeInt = 4_000
    """How many of usaddress's 95,156 Linn County addresses lend their streets."""
    resolver_share: OpenShare = 0.16
    """The share of the OpenAddresses streets whose points are held out to judge the resolver."""
    resolver_radius_km: PositiveFloat = 25
    """A resolved place is right within this distance of the true point."""
    seed: int = 42


def read(sources: dict[str, Path], options: Options) -> Iterator[Row]:
    return real_rows(sources["usaddress"])


def augment(
    sources: dict[str, Path], options: Options, train: Sequence[Row], is_held_out: Callable[[str], bool]
) -> Augmentation:
    rng = Random(options.seed)
    points, _ = split_points(read_points(sources["points"]), options.resolver_share, options.seed)
    streets = {point.text: street_of(point) for point in points}
    for address in sample_iowa(sources["usaddress"], options.iowa_rows, rng):
        row = to_row("", address)
        streets |= {row.text: span.text for span in row.spans or () if span.label == "street"}
    pooled = {text: street for text, street in streets.items() if not is_held_out(text)}

    zip_codes = read_zip_codes(sources["zipcodes"])
    synthetic = synthesise(train, pooled.values(), zip_codes, options.synthetic_rows, rng)
    unparseable = [text for text in read_unparseable(sources["usaddress"]) if not is_held_out(text)]
    return Augmentation(
        synthetic=[row for row in synthetic if not is_held_out(row.text)],
        unlabelled=list(dict.fromkeys([*unparseable, *pooled])),
        pooled=list(pooled),
    )
