from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from dvc_render import VegaRenderer, render_html
from sklearn.metrics import f1_score

import sortgate
from bundles import build_bundle, make_rows
from sortgate.certify.intervals import proportion
from sortgate.certify.scorecard import evaluate, read_scorecard, statistics, write_scorecard
from sortgate.report.build import Artefacts, _warnings, build_report
from sortgate.report.pages import metrics, render_card, render_page, write_plots
from sortgate.report.settings import ReportSettings
from sortgate.runtime.bundle import open_bundle, read_certificate
from sortgate.runtime.decision import Thresholds
from sortgate.runtime.files import read_json
from sortgate.train.classify import measures

MARKUP = "<script>alert(1)</script> | [link](x)"
CLEAN = make_rows(80, seed=8)
# Eight invoices are labelled as letters, and one more row repeats the last one's group.
TEST = [
    replace(row, label="letter", text=f"{MARKUP} {row.text}") if i < 32 and row.label == "invoice" else row
    for i, row in enumerate(make_rows(80, seed=9))
]
TEST.append(replace(TEST[-1], id="copy", sampled=False))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build_bundle(tmp_path_factory.mktemp("report") / "bundle")


def make_report(folder, test_rows=TEST, validation_rows=1, int8_trial=None, **settings):
    bundle, certificate = open_bundle(folder), read_certificate(folder)
    baseline = replace(bundle, thresholds=Thresholds(None))
    split = {"rows": 1, "groups": 1, "sampled_rows": 1, "labels": {MARKUP: 1}}
    splits = {"train": split, "validation": split | {"rows": validation_rows}}
    artefacts = Artefacts(
        manifest={"splits": splits, "extra_rows": {}, "dropped": {}, "audit": {}},
        provenance={
            "task": "tiny",
            "sources": {},
            "encoder": None,
            "precision": "fp32",
            "int8_trial": int8_trial,
        },
        certificate=certificate,
        parity={"max_diff": 1e-6, "lengths": [5], "batch_sizes": [1]},
        learning=[{"epoch": 1, "accuracy": 0.9, "selected": 1}],
        risk_coverage={"model": [], "baseline": []},
        bundle_bytes=1,
    )
    test, validation = (evaluate(rows, bundle, baseline) for rows in (test_rows, CLEAN))
    return build_report(measures, test, validation, ([], []), artefacts, ReportSettings(**settings))


@pytest.fixture(scope="module")
def report(folder):
    return make_report(folder, gates={"accuracy": {"min": 0.95}})


def test_metrics_are_what_a_caller_of_the_bundle_gets(folder, report):
    rows = TEST[:-1]
    decisions = sortgate.load(folder).predict([row.text for row in rows])
    wrong = [d.label != row.label for row, d in zip(rows, decisions, strict=True) if d.route == "accept"]
    truth, guesses = [row.label for row in rows], [d.guess.label for d in decisions]
    found = metrics(report)
    assert (found["test_rows"], found["accuracy"], found["baseline_coverage"]) == (80, 0.9, 0)
    assert found["coverage"] == pytest.approx(len(wrong) / 80, abs=1e-4)
    assert found["risk"] == pytest.approx(np.mean(wrong), abs=1e-4)
    assert found["macro_f1"] == pytest.approx(f1_score(truth, guesses, average="macro"), abs=1e-4)
    assert report.test["all_rows_risk"].model.rows == len(wrong) + (decisions[-1].route == "accept")


def test_a_scorecard_gives_back_the_reports_figures(folder, report, tmp_path):
    bundle = open_bundle(folder)
    test = evaluate(TEST, bundle, replace(bundle, thresholds=Thresholds(None)))
    write_scorecard(tmp_path / "card", {"test": test}, measures.mark_rows)
    names = {"macro_f1:type": "macro_f1", "macro_f1:subclass.contract": "sublabel_macro_f1_contract"}
    for side in ("model", "baseline"):
        figures = statistics(read_scorecard(tmp_path / "card", "test", side))
        assert len(figures) == 8
        for name, statistic in figures.items():
            expected = getattr(report.test[names.get(name, name)], side)
            assert statistic(np.arange(80)) == pytest.approx(
                expected.value if expected else np.nan, nan_ok=True
            )


@pytest.mark.parametrize(("wrong", "expected"), [(5, []), (6, ["may be chance"]), (20, ["clearly over"])])
def test_an_error_over_the_budget_on_test_is_pointed_out(report, wrong, expected):
    risk = replace(report.test["risk"], model=proportion(np.arange(100) < wrong))
    warnings = _warnings(report.test | {"risk": risk}, report.artefacts.certificate)
    assert all(part in warning for warning, part in zip(warnings, expected, strict=True))


@pytest.mark.parametrize("weight", [0.0, 0.5])
def test_an_encoder_that_has_no_say_is_pointed_out(folder, weight):
    bundle = open_bundle(folder)
    heads = {head: replace(parts, encoder=weight) for head, parts in bundle.calibration.heads.items()}
    bundle = replace(bundle, calibration=replace(bundle.calibration, heads=heads))
    warnings = measures.details(evaluate(CLEAN, bundle, bundle), quote=False).warnings
    assert any("answers alone" in warning for warning in warnings) == (weight == 0)


def test_quality_checks_read_validation_and_not_test(report):
    found = metrics(report)
    assert found["accuracy"] < 0.95 <= found["validation"]["accuracy"]
    assert found["gates_passed"]


def test_a_missed_or_unmeasured_check_fails_and_quotes_can_be_left_out(folder):
    gates = {"ece": {"max": 0}, "sublabel_macro_f1_nothing": {"min": 0}}
    strict = make_report(folder, gates=gates, quote_inputs=False)
    assert [check.passed for check in strict.checks] == [True, False, False]
    assert not metrics(strict)["gates_passed"]
    assert "word1" not in render_page(strict)


def test_page_opens_on_the_verdict_stands_alone_and_keeps_text_as_text(report):
    text = render_page(report)
    page = BeautifulSoup(text, "lxml")
    assert f"Accepts {metrics(report)['coverage']:.1%} of inputs" in page.h1.text
    assert MARKUP in page.text
    assert not page.select("script, link, img, iframe, a")
    assert text == render_page(report)


def test_card_states_the_certificates_limits_and_keeps_text_as_text(report):
    card = render_card(report)
    assert "It holds for one attempt" in card
    assert r"\<script\>alert(1)\</script\> \| \[link\](x)" in card


def test_with_too_few_rows_all_files_are_written_and_say_why(tmp_path):
    uncertified = make_report(build_bundle(tmp_path / "bundle", certification_rows=12))
    write_plots(uncertified, tmp_path)
    found = metrics(uncertified)
    assert (found["coverage"], found["risk"], found["gates_passed"]) == (0, None, False)
    assert "every input escalates" in BeautifulSoup(render_page(uncertified), "lxml").h1.text
    assert "more distinct rows" in render_card(uncertified)
    assert len(read_json(tmp_path / "confusion.json")) == 80


def test_a_missed_budget_is_in_the_headline_the_card_the_check_and_the_metrics(tmp_path):
    near = make_report(build_bundle(tmp_path / "bundle", certification_rows=52, ceiling_ratio=1.5))
    assert metrics(near)["risk_budget"] < metrics(near)["risk_bound"]
    assert "misses the budget of 5%" in BeautifulSoup(render_page(near), "lxml").h1.text
    assert "The budget of 5% was missed" in render_card(near)
    assert (near.checks[0].passed, "was missed" in near.checks[0].found) == (True, True)


TRUTH = np.arange(40) % 2
NOISY = np.where(np.arange(40) < 4, 1 - TRUTH, TRUTH)


@pytest.mark.parametrize(
    ("fused", "encoder", "expected"),
    [
        (NOISY, NOISY, []),
        (TRUTH, NOISY, ["The h head is right on all 40"]),
        (0 * TRUTH, NOISY, ['The h head has collapsed: it says "a"']),
        (NOISY, 0 * TRUTH + 1, ['The encoder\'s own h head has collapsed: it says "b"']),
    ],
)
def test_a_perfect_or_collapsed_head_is_flagged(fused, encoder, expected):
    warnings = measures.head_warnings("h", ["a", "b"], TRUTH, fused, encoder)
    assert all(warning.startswith(start) for warning, start in zip(warnings, expected, strict=True))


@pytest.mark.parametrize(
    "label", ["</script><script>alert(1)</script>", "<{refresh_tag}/script><img src=x>", "<!--<script>"]
)
def test_a_label_adds_nothing_to_the_page_of_dvc_plots(folder, tmp_path, label):
    write_plots(replace(make_report(folder), confusion=[(label, "a"), ("a", label)]), tmp_path)
    records = [record | {"rev": "workspace"} for record in read_json(tmp_path / "confusion.json")]
    plot = VegaRenderer(records, "confusion", template="confusion", x="predicted", y="actual")
    body = BeautifulSoup(render_html([plot], tmp_path / "index.html").read_text("utf-8"), "lxml").body
    assert [element.name for element in body.find_all()] == ["div", "script"]
    assert "<" not in body.script.string.partition('"values"')[2].partition("]")[0]
    assert body.script.string.strip().endswith("spec);")


def test_page_gives_each_class_its_missed_share_and_warns_of_one_that_is_clearly_over(folder):
    rows = [replace(row, label="letter") if row.label == "invoice" else row for row in make_rows(80, seed=9)]
    decisions = sortgate.load(folder).predict([row.text for row in rows if row.label == "letter"])
    missed, report = proportion([d.label == "invoice" for d in decisions]), make_report(folder, rows)
    table = next(table for table in report.tables if table.title == "Missed share by class")
    cells = {row[0]: row[1:5] for row in table.rows}
    assert cells["letter"] == [40, missed, "15%", "certified"]
    assert cells["contract"][1].value == 0
    assert sum("accepted as another class" in warning for warning in report.warnings) == 1
    assert f"{missed.low:.3f} to {missed.high:.3f}" in render_page(report)
    assert "at most this share of its inputs is missed" in render_card(report)


@pytest.mark.parametrize("validation_rows", [0, 80])
def test_a_cross_validated_model_is_called_so_and_has_no_accuracy_on_its_training_rows(
    folder, validation_rows
):
    trial = {"rows": 80, "agreement": 1, "int8_accuracy": 0.987, "fp32_accuracy": 0.987}
    trial |= {"int8_bytes": 1, "fp32_bytes": 4}
    found = make_report(folder, TEST, validation_rows, trial, gates={"accuracy": {"min": 0.5}})
    page = BeautifulSoup(render_page(found), "lxml")
    splits = [cell.text for cell in page.find("h2", string="Splits").find_next("tbody").select("tr")[1]("td")]
    if validation_rows:
        assert ("0.987" in page.text, "cross-validation" in page.text) == (True, False)
    else:
        assert ("0.987" in page.text, "on validation" in page.text) == (False, False)
        assert splits[:2] == ["cross-validation, within train", "80"]


def test_many_classes_give_their_most_confused_pairs_in_place_of_a_matrix(folder, report):
    rows = [replace(row, label=f"class {i % 40}") for i, row in enumerate(CLEAN)]
    page = BeautifulSoup(render_page(make_report(folder, rows)), "lxml")
    pairs = page.find("h2", string="The most confused pairs").find_next("tbody")("tr")
    assert (len(pairs), pairs[0]("td")[2].text) == (20, "2")
    assert max(len(row("td")) for row in page("tr")) < 10
    assert ("Confusion<" in render_page(report), "most confused" in render_page(report)) == (True, False)
