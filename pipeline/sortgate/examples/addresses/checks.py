"""The fixed hard cases of `harness.yaml`.

The resolver check: held-out points written as addresses, and a gazetteer that places a parse.
"""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random
from statistics import median

from sortgate.data.rows import Row
from sortgate.examples.addresses.archives import Coordinates, Point, ZipCode
from sortgate.examples.addresses.mess import type_out
from sortgate.examples.addresses.vocabulary import CITY_WORDS, STATES, key, read_yaml
from sortgate.text import Span, words

_MARKED = re.compile(r"([^\[]*)(?:\[(\w+) ([^\]]+)\])?")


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


_LINE = re.compile(r"(?:(\d\S*) )?(.*)")
_EARTH_RADIUS_KM = 6371
_STATE_CODES = {key(spelling): code for code, spellings in STATES.items() for spelling in spellings}


def street_of(point: Point) -> str:
    return _LINE.findall(point.line)[0][1]


def split_points(points: Iterable[Point], share: float, seed: int) -> tuple[list[Point], list[Point]]:
    """Those free to pool, and those held out. A street goes whole, so that no neighbour is trained on."""
    free: list[Point] = []
    held_out: list[Point] = []
    for point in points:
        digest = hashlib.sha256(f"{seed}:{street_of(point)}:{point.state}".lower().encode()).digest()
        (held_out if int.from_bytes(digest[:4]) < share * 2**32 else free).append(point)
    return free, held_out


def render(point: Point, seed: int, *, with_zip: bool) -> Row:
    """The point as someone might type it, with its true spans. The style depends on the point alone."""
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
        """The last span of a label counts. With no known state, the namesake with most ZIP codes wins."""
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
    """Along the great circle."""
    lat_a, lon_a, lat_b, lon_b = map(math.radians, (*a, *b))
    east_west = math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_b - lon_a) / 2) ** 2
    return 2 * _EARTH_RADIUS_KM * math.asin(math.sqrt(math.sin((lat_b - lat_a) / 2) ** 2 + east_west))


def _city_key(name: str) -> str:
    """Equal for "St. Louis" and "SAINT LOUIS"."""
    return key(" ".join(CITY_WORDS.get(word, (word,))[0] for word in words(name)))
