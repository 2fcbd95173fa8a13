from importlib.metadata import version

from sortgate.runtime.files import sha256_file


def test_shows_labels_certificate_and_provenance(cli, bundle):
    text = " ".join(cli("inspect", bundle).out.split())
    assert "contract (60): lease (30), supply (30) invoice (30)" in text
    assert "With 95% confidence, at most 5% of accepted answers are wrong" in text
    assert "says nothing of other populations" in text
    assert "task: tiny" in text


def test_json_describes_a_tagger_in_the_same_shape(cli, tag_bundle):
    facts = cli("inspect", tag_bundle, "--json").json
    assert (facts["kind"], facts["labels"]["city"]) == ("tag", {"examples": 100, "sublabels": {}})
    assert facts["files"]["model.onnx"]["sha256"] == sha256_file(tag_bundle / "model.onnx")


def test_damaged_file_is_named(cli, damaged_bundle):
    result = cli("inspect", damaged_bundle)
    assert (result.code, result.out) == (1, "")
    assert "model.onnx does not match its sha256" in result.err


def test_version_is_the_installed_one(cli):
    assert cli("--version").out == f"sortgate {version('sortgate')}\n"
