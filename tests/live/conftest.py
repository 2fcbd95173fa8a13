import os
import uuid

import pytest
from sqlalchemy import create_engine, make_url

from teachers import fake_server

KEY = "sk-of-the-tests"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("sortgate.live.calls._FIRST_WAIT_SECONDS", 0.001)
    with fake_server() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture
def postgresql():
    """The URL of an empty database."""
    if not (address := os.environ.get("SORTGATE_TEST_POSTGRESQL")):
        pytest.skip("SORTGATE_TEST_POSTGRESQL names no server. .ci/run starts one.")
    url, name = make_url(address), f"test_{uuid.uuid4().hex}"
    engine = create_engine(url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0")
        yield url.set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """The setting `log`."""
    return request.getfixturevalue("postgresql") if request.param == "postgresql" else None
