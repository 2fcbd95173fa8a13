"""Which OpenAddresses points judge the resolver, and how they are written."""

import hashlib
import re
from collections.abc import Iterable
from random import Random

from sortgate.data.rows import Row
from sortgate.examples.addresses.archives import Point
from sortgate.examples.addresses.mess import type_out

_LINE = re.compile(r"(?:(\d\S*) )?(.*)")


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
