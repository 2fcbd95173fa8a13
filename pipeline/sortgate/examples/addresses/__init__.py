"""US addresses: real labelled rows, synthetic ones to train on, and checks of a trained tagger.

The resolver checks write held-out points as addresses, and ask whether a gazetteer places each parse near
its point. The harness check uses the fixed hard cases of `harness.yaml`.
"""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import median

from pydantic import NonNegativeInt, PositiveFloat

from sortgate.data.readers import Augmentation, Check, Parse
from sortgate.data.rows import Row
from sortgate.examples.addresses.archives import (
    CITY_WORDS,
    STATES,
    Coordinates,
    Point,
    ZipCode,
    key,
    read_points,
    read_unparseable,
    read_yaml,
    read_zip_codes,
    real_rows,
    sample_iowa,
    to_row,
)
from sortgate.examples.addresses.synthetic import synthesise, type_out
from sortgate.settings import OpenShare, Settings
from sortgate.text import Span, words

SOURCES = ("usaddress", "points", "zipcodes")
CHECKS = WITH_ZIP, WITHOUT_ZIP, HARNESS = "resolver_acc1", "resolver_acc1_no_zip", "harness_pass_rate"
_MARKED = re.compile(r"([^\[]*)(?:\[(\w+) ([^\]]+)\])?")
_LINE = re.compile(r"(?:(\d\S*) )?(.*)")
_EARTH_RADIUS_KM = 6371
_STATE_CODES = {key(spelling): code for code, spellings in STATES.items() for spelling in spellings}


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
    sources: dict[str, Path],
    options: Options,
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


def checks(sources: dict[str, Path], options: Options, parse: Parse) -> list[Check]:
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


def reserved(sources: dict[str, Path], options: Options) -> list[str]:
    _, points = _points(sources, options)
    rows = [render(point, options.seed, with_zip=with_zip) for with_zip in (True, False) for point in points]
    return [row.text for row in [*rows, *read_cases()]]


def _points(sources: dict[str, Path], options: Options) -> tuple[list[Point], list[Point]]:
    return split_points(read_points(sources["points"]), options.resolver_share, options.seed)


def split_points(points: Iterable[Point], share: float, seed: int) -> tuple[list[Point], list[Point]]:
    """Return the points to train on and those held out. A street is never divided between them."""
    free: list[Point] = []
    held_out: list[Point] = []
    for point in points:
        digest = hashlib.sha256(f"{seed}:{street_of(point)}:{point.state}".lower().encode()).digest()
        (held_out if int.from_bytes(digest[:4]) < share * 2**32 else free).append(point)
    return free, held_out


def street_of(point: Point) -> str:
    return _LINE.findall(point.line)[0][1]


def render(point: Point, seed: int, *, with_zip: bool) -> Row:
    """Write the point as someone might type it, with its true spans. The style depends on it alone."""
    number, street = _LINE.findall(point.line)[0]
    fields = {
        "house_number": number,
        "street": street,
        "unit": point.unit,
        "locality": point.city,
        "region": point.state,
        "postcode": point.postcode if with_zip else "",
    }
    return type_out(
        point.text, [field for field in fields.items() if field[1]], Random(f"{seed}:{point.text}")
    )


def read_cases() -> list[Row]:
    return [
        unmark(f"{theme}-{number}", case)
        for theme, cases in read_yaml("harness.yaml").items()
        for number, case in enumerate(cases)
    ]


def unmark(id: str, marked: str) -> Row:
    """Read a text whose spans are written `[label words]`."""
    text, spans = "", []
    for outside, label, inside in _MARKED.findall(marked):
        text += outside + inside
        if label:
            spans.append(Span(label, len(text) - len(inside), len(text), inside))
    return Row(id=id, text=text, spans=tuple(spans))


class Gazetteer:
    def __init__(self, zip_codes: Iterable[ZipCode]) -> None:
        self._centres: dict[str, Coordinates] = {}
        own: dict[str, dict[str, list[Coordinates]]] = defaultdict(lambda: defaultdict(list))
        other: dict[str, dict[str, list[Coordinates]]] = defaultdict(lambda: defaultdict(list))
        for place in zip_codes:
            if place.coordinates:
                self._centres[place.code] = place.coordinates
                own[_city_key(place.city)][place.state].append(place.coordinates)
                for name in place.aliases + place.nicknames:
                    other[_city_key(name)][place.state].append(place.coordinates)
        # Within a state, a city of that name hides every place that only goes by it.
        self._cities = {name: other[name] | own[name] for name in own.keys() | other.keys()}

    def resolve(self, spans: Sequence[Span]) -> Coordinates | None:
        """Place a parse by its last span of each label. With no known state, the largest namesake wins."""
        fields = {span.label: span.text for span in spans}
        if centre := self._centres.get(fields.get("postcode", "")[:5]):
            return centre
        by_state = self._cities.get(_city_key(fields.get("locality", "")), {})
        if state := _STATE_CODES.get(key(fields.get("region", ""))):
            centres = by_state.get(state, [])
        else:
            centres = max(by_state.values(), key=len, default=[])
        if not centres:
            return None
        latitudes, longitudes = zip(*centres, strict=True)
        return median(latitudes), median(longitudes)


def distance_km(a: Coordinates, b: Coordinates) -> float:
    """Return the distance along the great circle."""
    lat_a, lon_a, lat_b, lon_b = map(math.radians, (*a, *b))
    east_west = math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_b - lon_a) / 2) ** 2
    return 2 * _EARTH_RADIUS_KM * math.asin(math.sqrt(math.sin((lat_b - lat_a) / 2) ** 2 + east_west))


def _city_key(name: str) -> str:
    """Return a key that is equal for "St. Louis" and "SAINT LOUIS"."""
    return key(" ".join(CITY_WORDS.get(word, (word,))[0] for word in words(name)))
