"""Tiny, invented stand-ins for the three address archives."""

import bz2
import io
import json
import tarfile
import zipfile
from html import escape

import pytest

LABELLED = [
    "AddressNumber=12|StreetNamePreDirectional=N.|StreetName=Quince|StreetNamePostType=St.,|OccupancyIdentifier=#"
    "|OccupancyIdentifier=4,|PlaceName=Springfield,|StateName=IL|ZipCode=62701",
    "AddressNumber=12|StreetName=QUINCE|StreetNamePostType=STREET",
    "AddressNumber=13|StreetName=Quince|StreetNamePostType=St",
    "CornerOf=Corner of|StreetName=Fig|IntersectionSeparator=&|StreetName=Plum",
    "Recipient=Zebulon & Sons|USPSBoxType=P.O. Box|USPSBoxID=9|PlaceName=Springfield",
]
IOWA = [
    f"AddressNumber=70|StreetName={name}|StreetNamePostType=Rd|PlaceName=Marion|StateName=IA"
    for name in ("Gooseberry", "Medlar")
]
UNPARSEABLE = '"5 damson  way, nowhere"\n\nbin#7 po box 3\n'
ZIP_CODES = [
    ("62701", "Springfield", "IL", 39.80, -89.65, []),
    ("62702", "Springfield", "IL", 39.82, -89.64, []),
    ("01103", "Springfield", "MA", 42.10, -72.59, []),
    ("63101", "Saint Louis", "MO", 38.63, -90.19, ["Mound City"]),
    ("63199", "Saint Louis", "MO", 0, 0, []),
    ("64470", "Mound City", "MO", 40.13, -95.23, []),
    ("33161", "North Miami", "FL", 25.89, -80.18, ["Biscayne Park"]),
]
TREES = "Alder Birch Catalpa Dogwood Ginkgo Hazel Juniper Larch Mimosa Poplar Rowan Sumac".split()  # noqa: SIM905


def xml(addresses):
    def element(token):
        tag, text = token.split("=")
        return f"<{tag}>{escape(text)}</{tag}>"

    lines = (f"<AddressString>{' '.join(map(element, a.split('|')))}</AddressString>" for a in addresses)
    return f"<AddressCollection>{''.join(lines)}</AddressCollection>"


def point(number, tree):
    return {
        "address1": f"{number} {tree} Street",
        "address2": "#2" if number == 31 else "",
        "city": "Springfield",
        "state": "MA",
        "postal_code": "01103",
        "coordinates": {"lat": 42.11, "lng": -72.58},
    }


def zip_code(code, city, state, latitude, longitude, aliases):
    return {
        "zip_code": code,
        "zip_code_type": "STANDARD",
        "city": city,
        "acceptable_cities": aliases,
        "unacceptable_cities": [],
        "state": state,
        "lat": str(latitude),
        "long": str(longitude),
    }


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("usaddress", "points", "zipcodes")}
    training = {
        "labeled.xml": xml(LABELLED),
        "openaddress_us_ia_linn.xml": xml(IOWA),
        "unparseable.csv": UNPARSEABLE,
    }
    with tarfile.open(folders["usaddress"] / "usaddress-0.tar.gz", "w:gz") as archive:
        for name, text in training.items():
            member = tarfile.TarInfo(f"usaddress-0/training/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    with zipfile.ZipFile(folders["points"] / "points.whl", "w") as wheel:
        lines = [json.dumps(point(number, tree)) for tree in TREES for number in (31, 450)]
        wheel.writestr("random_address/data/addresses-us.jsonl", "\n".join(lines))
    with zipfile.ZipFile(folders["zipcodes"] / "zipcodes.whl", "w") as wheel:
        records = json.dumps([zip_code(*fields) for fields in ZIP_CODES])
        wheel.writestr("zipcodes/zips.json.bz2", bz2.compress(records.encode()))
    return folders
