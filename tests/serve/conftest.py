import pytest

from bundles import build_bundle
from sortgate.data.settings import DatasetSettings


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    dataset = DatasetSettings.model_validate({"columns": {"label": "label", "title": "title"}})
    return build_bundle(tmp_path_factory.mktemp("served") / "bundle", dataset)
