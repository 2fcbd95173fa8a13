import pytest

from sortgate.examples.addresses import Gazetteer, distance_km, unmark
from sortgate.examples.addresses.archives import read_zip_codes


@pytest.mark.parametrize(
    ("parse", "place"),
    [
        pytest.param(
            "[locality Springfield] [region IL] [postcode 01103-2000]", (42.10, -72.59), id="zip first"
        ),
        pytest.param(
            "[locality springfield] [region Mass] [postcode 99999]", (42.10, -72.59), id="unknown zip"
        ),
        pytest.param("[locality Springfield]", (39.81, -89.645), id="largest namesake"),
        pytest.param("[locality ST. LOUIS] [postcode 63199]", (38.63, -90.19), id="zip without a position"),
        pytest.param("[locality Biscayne Pk] [region Florida]", (25.89, -80.18), id="alias"),
        pytest.param("[locality Mound City] [region MO]", (40.13, -95.23), id="own name before alias"),
        pytest.param("[locality Springfield] [region FL]", None, id="not in that state"),
        pytest.param("[street Springfield] [region IL]", None, id="city tagged as a street"),
    ],
)
def test_a_parse_resolves_to_its_place(sources, parse, place):
    gazetteer = Gazetteer(read_zip_codes(sources["zipcodes"]))
    assert gazetteer.resolve(unmark("", parse).spans) == (place and pytest.approx(place))


def test_distance_follows_the_great_circle():
    quarter_circle_km = 10_007.5
    assert distance_km((0, 0), (90, 0)) == pytest.approx(quarter_circle_km, abs=0.1)
    assert distance_km((60, -90), (60, 90)) == pytest.approx(quarter_circle_km * 2 / 3, abs=0.1)
