import pytest
from pydantic import ValidationError

from sortgate.data.settings import Pin

SHA256 = "ab" * 32


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sha256": SHA256}, "exactly one of"),
        ({"path": "a.csv", "hub": "acme/claims"}, "exactly one of"),
        ({"hub": "acme/claims", "sha256": SHA256}, "pinned by revision"),
        ({"path": "a.csv", "revision": "main"}, "belong to a hub location"),
        ({"path": "data", "files": ["*.csv"]}, "belong to a hub location"),
        ({"path": "a.csv", "sha256": "abc123"}, "sha256"),
        ({"url": "claims.csv"}, "url"),
        ({"pypi": "claims==1.0"}, "pypi"),
        ({"pypi": "folder/claims-1.0.tar.gz"}, "pypi"),
    ],
)
def test_ambiguous_or_malformed_pin_is_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        Pin(**fields)


def test_record_keeps_no_local_folder():
    assert Pin(path="/srv/private/a.csv", sha256=SHA256).record() == {"path": "a.csv", "sha256": SHA256}


def test_record_keeps_no_password_or_signature():
    pin = Pin(url="https://ann:secret@files.example:8443/v1/a.csv?signature=secret#secret", sha256=SHA256)
    assert pin.record() == {"url": "https://files.example:8443/v1/a.csv", "sha256": SHA256}


def test_record_of_a_hub_pin_is_the_pin():
    fields = {"hub": "acme/claims", "revision": "c" * 40, "files": ["*.parquet"]}
    assert Pin(**fields).record() == fields
