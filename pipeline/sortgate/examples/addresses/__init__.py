"""US addresses: real labelled rows, synthetic ones to train on, and checks of a trained tagger."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random

from pydantic import NonNegativeInt, PositiveFloat

from sortgate.data.readers import Augmentation, Check, Parse
from sortgate.data.rows import Row
from sortgate.examples.addresses.archives import (
    Point,
    read_points,
    read_unparseable,
    read_zip_codes,
    real_rows,
    sample_iowa,
    to_row,
)
from sortgate.examples.addresses.checks import (
    Gazetteer,
    distance_km,
    read_cases,
    render,
    split_points,
    street_of,
)
from sortgate.examples.addresses.synthetic import synthesise
from sortgate.settings import OpenShare, Settings
from sortgate.text import Span

SOURCES = ("usaddress", "points", "zipcodes")
CHECKS = WITH_ZIP, WITHOUT_ZIP, HARNESS = "resolver_acc1", "resolver_acc1_no_zip", "harness_pass_rate"


class AddressOptions(Settings):
    synthetic_rows: NonNegativeInt = 30_000
    """How many to draw. The few that resemble a held-out text are then dropped."""
    iowa_rows: NonNegativeInt = 4_000
    """How many of usaddress's 95,156 Linn County addresses lend their streets."""
    resolver_share: OpenShare = 0.16
    """The share of the OpenAddresses streets whose points are held out to judge the resolver."""
    resolver_radius_km: PositiveFloat = 25
    """A resolved place is right within this distance of the true point."""
    seed: int = 42


def read(sources: dict[str, Path], options: AddressOptions) -> Iterator[Row]:
    return real_rows(sources["usaddress"])


def augment(
    sources: dict[str, Path],
    options: AddressOptions,
    train: Sequence[Row],
    is_held_out: Callable[[str], bool],
) -> Augmentation:
    rng = Random(options.seed)
    points, _ = _points(sources, options)
    streets = {point.text: street_of(point) for point in points}
    for address in sample_iowa(sources["usaddress"], options.iowa_rows, rng):
        row = to_row("", address)
        streets.update((row.text, span.text) for span in row.spans or () if span.label == "street")
    pooled = {text: street for text, street in streets.items() if not is_held_out(text)}

    train = [row for row in train if not is_held_out(row.text)]
    zip_codes = read_zip_codes(sources["zipcodes"])
    synthetic = synthesise(train, pooled.values(), zip_codes, options.synthetic_rows, rng)
    unparseable = [text for text in read_unparseable(sources["usaddress"]) if not is_held_out(text)]
    return Augmentation(
        synthetic=[row for row in synthetic if not is_held_out(row.text)],
        unlabelled=list(dict.fromkeys([*unparseable, *pooled])),
        pooled=list(dict.fromkeys([*(row.text for row in train), *pooled])),
    )


def checks(sources: dict[str, Path], options: AddressOptions, parse: Parse) -> list[Check]:
    _, points = _points(sources, options)
    gazetteer = Gazetteer(read_zip_codes(sources["zipcodes"]))

    def is_placed(spans: Sequence[Span], point: Point) -> bool:
        place = gazetteer.resolve(spans)
        return place is not None and distance_km(place, point.coordinates) <= options.resolver_radius_km

    def resolver(name: str, written: str, *, with_zip: bool) -> Check:
        rows = [render(point, options.seed, with_zip=with_zip) for point in points]
        texts = [row.text for row in rows]
        perfect = sum(is_placed(row.spans or (), point) for row, point in zip(rows, points, strict=True))
        meaning = (
            f"Held-out OpenAddresses points, written {written}, whose parse a gazetteer places within "
            f"{options.resolver_radius_km:g} km. A perfect parse places {perfect} of {len(points)}."
        )
        passed = [is_placed(spans, point) for spans, point in zip(parse(texts), points, strict=True)]
        return Check(name, meaning, passed, texts)

    cases = read_cases()
    texts = [case.text for case in cases]
    return [
        resolver(WITH_ZIP, "in full", with_zip=True),
        resolver(WITHOUT_ZIP, "without the ZIP code", with_zip=False),
        Check(
            HARNESS,
            "Fixed hard cases, model-labelled, whose every span is exactly right.",
            [tuple(spans) == case.spans for spans, case in zip(parse(texts), cases, strict=True)],
            texts,
            guides_choices=True,
        ),
    ]


def reserved(sources: dict[str, Path], options: AddressOptions) -> list[str]:
    _, points = _points(sources, options)
    rows = [render(point, options.seed, with_zip=with_zip) for with_zip in (True, False) for point in points]
    return [row.text for row in [*rows, *read_cases()]]


def _points(sources: dict[str, Path], options: AddressOptions) -> tuple[list[Point], list[Point]]:
    return split_points(read_points(sources["points"]), options.resolver_share, options.seed)


Options = AddressOptions
