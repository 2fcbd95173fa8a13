"""The real rows: usaddress's `labeled.xml` (MIT, labelled by DataMade and contributors)."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from sortgate.data.rows import Row
from sortgate.examples.addresses.archives import Tagged, read_labelled
from sortgate.examples.addresses.vocabulary import assemble
from sortgate.runtime.text import words

_TAGS = {
    "house_number": "AddressNumber AddressNumberPrefix AddressNumberSuffix",
    "street": "StreetName StreetNamePreDirectional StreetNamePreModifier StreetNamePreType "
    "StreetNamePostDirectional StreetNamePostModifier StreetNamePostType",
    "unit": "OccupancyType OccupancyIdentifier SubaddressType SubaddressIdentifier",
    "po_box": "USPSBoxType USPSBoxID USPSBoxGroupType USPSBoxGroupID",
    "venue": "BuildingName LandmarkName",
    "recipient": "Recipient",
    "locality": "PlaceName",
    "region": "StateName",
    "postcode": "ZipCode ZipPlus4",
    "country": "CountryName",
    None: "IntersectionSeparator CornerOf NotAddress",
}
LABEL_OF_TAG = {tag: label for label, tags in _TAGS.items() for tag in tags.split()}
"""Every tag is listed, so a new one is an error. None leaves its words outside every span."""


def to_row(id: str, address: Tagged) -> Row:
    return assemble(id, [(LABEL_OF_TAG[tag], token) for tag, token in address])


def real_rows(folder: Path) -> Iterator[Row]:
    addresses = read_labelled(folder)
    keys = [_keys(address) for address in addresses]
    # An address with both a building and a box ties their groups together.
    linked = DisjointSet(key for own in keys for key in own)
    for own in filter(None, keys):
        linked.merge(own[0], own[-1])
    for number, (address, own) in enumerate(zip(addresses, keys, strict=True)):
        group = min(linked.subset(own[0])) if own else ""
        yield replace(to_row(f"labeled-{number:04}", address), group=group)


def _keys(address: Tagged) -> list[str]:
    """Its building and its box, without the suffix, directional and town, which vary between spellings."""

    def spelt(*tags: str) -> str:
        return " ".join(word for tag, token in address if tag in tags for word in words(token))

    number, street, box = spelt("AddressNumber"), spelt("StreetName"), spelt("USPSBoxGroupID", "USPSBoxID")
    return [f"{number} {street}"] * bool(number and street) + [f"box {box}"] * bool(box)
