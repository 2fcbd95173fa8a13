from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import sortgate
from bundles import SPLIT_SEEDS, build_bundle, make_addresses, make_rows, write_table
from sortgate.certify.evaluate import check, selection
from sortgate.certify.evidence import Evidence, write_seen
from sortgate.certify.outcomes import assess_rows
from sortgate.certify.settings import SweepSettings
from sortgate.certify.walk import Sample
from sortgate.data.duplicates import jaccard, shingles
from sortgate.data.settings import DatasetSettings
from sortgate.runtime.bundle import CERTIFICATE, open_bundle, seal
from sortgate.runtime.certificate import Claim
from sortgate.runtime.files import read_json, sha256_file, sha256_files, write_json
from texts import distinct_rows, text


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


ROWS = make_rows(240, 9, titles=True)
MISLABELLED = [replace(r, label="letter", sublabel=None) if i % 5 == 0 else r for i, r in enumerate(ROWS)]
CUSTOM = {"text": "body", "title": "subject", "label": "kind", "sublabel": "sub", "group": "client"}


@pytest.fixture
def evaluate(cli):
    def run(bundle, rows, *options, **columns):
        return cli("evaluate", bundle, write_table(Path("rows.jsonl"), rows, **columns), "--json", *options)

    return run


@pytest.mark.parametrize(
    ("accepted", "errors", "verdict"),
    [
        (250, 0, "holds"),
        (149, 0, "too_few_rows"),  # Enough for one look, but not for any number of them.
        (100, 5, "too_few_rows"),
        (100, 12, "violated"),
        (0, 0, "too_few_rows"),
    ],
)
def test_verdict_follows_the_bounds(accepted, errors, verdict):
    rejected = 10  # And all wrong, which must not count.
    sample = Sample(
        np.repeat([0.1, 0.9], [rejected, accepted]), np.arange(rejected + accepted) < rejected + errors
    )
    result = check(sample, Claim(0.02, 0.5, 0.5, 0, 0, 0))
    assert result.verdict == verdict
    assert (result.risk_high <= 0.02, result.risk_low >= 0.02) == (verdict == "holds", verdict == "violated")


@pytest.mark.parametrize(
    ("rows", "code", "words"),
    [
        (ROWS, 0, "HOLDS"),
        ([replace(r, label="letter") for r in ROWS], 3, "VIOLATED"),
        (ROWS[:20], 4, "TOO FEW ROWS"),
    ],
)
def test_verdict_is_printed_and_sets_the_exit_code(cli, bundle, rows, code, words):
    result = cli("evaluate", bundle, write_table(Path("rows.csv"), rows))
    assert (result.code, result.out.count(words)) == (code, 2)


def test_counts_are_those_of_the_gate_that_serves(evaluate, bundle):
    result = evaluate(bundle, MISLABELLED).json["answer"]
    decisions = sortgate.load(bundle).predict([row.text for row in MISLABELLED])
    wrong = [
        d.label != row.label for d, row in zip(decisions, MISLABELLED, strict=True) if d.route == "accept"
    ]
    assert (result["accepted"], result["errors"]) == (len(wrong), sum(wrong))


def test_wrong_subclasses_alone_violate_their_own_certificate(evaluate, bundle):
    result = evaluate(bundle, [replace(row, sublabel=row.sublabel and "lease") for row in ROWS])
    assert (result.json["answer"]["verdict"], result.json["sublabel"]["verdict"]) == ("holds", "violated")
    assert result.code == 3


def test_data_without_subclasses_tests_only_the_answers(evaluate, bundle):
    result = evaluate(bundle, [*MISLABELLED[:1], *ROWS[1:]], text="text", label="label")
    assert (result.code, result.json["sublabel"]) == (0, None)
    assert "--sublabel-column" in result.err


def test_repeats_and_rows_seen_in_training_are_left_out_and_counted(evaluate, bundle):
    seen = [
        replace(row, text=row.text.upper()) for seed in SPLIT_SEEDS.values() for row in make_rows(4, seed)
    ]
    faulty = [replace(ROWS[50], label=None), replace(ROWS[51], text=["a list"])]
    result = evaluate(bundle, ROWS[:10] * 20 + seen + faulty)
    assert result.json["verdict"] == "too_few_rows"
    left_out = {"unreadable": 1, "no label": 1, "seen in training": 12, "in a group already scored": 190}
    assert result.json["rows"] == {"read": 214, "scored": 10, "left_out": left_out}
    assert "rows.jsonl line 214" in result.err


def test_group_with_a_training_row_is_left_out_whole(evaluate, custom_bundle):
    rows = [replace(row, group=str(i // 4)) for i, row in enumerate(make_rows(1, 1) + ROWS[:11])]
    assert evaluate(custom_bundle, rows, **CUSTOM).json["rows"]["left_out"] == {
        "seen in training": 1,
        "in a group seen in training": 3,
        "in a group already scored": 6,
    }


def test_label_rules_apply_and_the_models_own_labels_survive_them(evaluate, custom_bundle):
    raw = {"invoice": "Bill 2", "letter": " LETTER", "lease": "rent-flat", "supply": "Supply"}
    rows = [replace(r, label=raw.get(r.label, r.label), sublabel=raw.get(r.sublabel)) for r in ROWS[1:]]
    result = evaluate(custom_bundle, [replace(ROWS[0], label="spam"), *rows], **CUSTOM).json
    assert (result["verdict"], result["accuracy"], result["sublabel"]["errors"]) == ("holds", 1, 0)
    assert result["rows"]["left_out"] == {"dropped by a label rule": 1}


def test_unknown_label_is_named_and_counts_as_wrong(evaluate, bundle):
    result = evaluate(bundle, [replace(ROWS[0], label="memo"), *ROWS[1:4]])
    assert result.json["accuracy"] == 0.75
    assert "does not know the labels memo" in result.err


def test_folder_layout_gives_the_labels(cli, bundle):
    for row in ROWS[:8]:
        (folder := Path("docs", row.label, row.sublabel or "")).mkdir(parents=True, exist_ok=True)
        (folder / f"{row.id}.txt").write_text(row.text)
    result = cli("evaluate", bundle, "docs", "--json").json
    assert (result["rows"]["scored"], result["accuracy"], result["sublabel"]["rows"]) == (8, 1, 4)


def test_tagger_is_judged_on_every_span(evaluate, tag_bundle):
    rows = make_addresses(100, 9)
    assert evaluate(tag_bundle, rows).json["verdict"] == "holds"
    assert evaluate(tag_bundle, [replace(r, spans=r.spans[:2]) for r in rows]).json["verdict"] == "violated"


def test_bad_data_or_bundle_is_an_error_with_its_cause(evaluate, bundle, damaged_bundle):
    for result, why in [
        (evaluate(bundle, ROWS, text="text"), 'no column "label"'),
        (evaluate(bundle, []), "no labelled row"),
        (evaluate(damaged_bundle, ROWS), "model.onnx does not match"),
        (evaluate(bundle, ROWS, "--recertify", damaged_bundle), "already exists"),
        (evaluate(bundle, make_rows(8, 1), "--recertify", "new"), "Every row was seen"),
    ]:
        assert (result.code, result.out) == (1, "")
        assert why in result.err


def test_recertifying_turns_an_uncertified_bundle_into_a_certified_one(evaluate):
    old = build_bundle(Path("old"), certification_rows=20)
    before = sha256_files(old)
    assert evaluate(old, ROWS).json["verdict"] == "not_certified"
    assert evaluate(old, ROWS, "--recertify", "new").code == 0

    assert [sortgate.load(b).predict([ROWS[2].text])[0].label for b in (old, "new")] == ["unknown", "invoice"]
    assert sha256_files(old) == before
    changed = {name for name, sha256 in sha256_files(Path("new")).items() if before[name] != sha256}
    assert changed == {"bundle.json", "certificate.json", "seen.npy"}
    again = evaluate("new", ROWS + make_rows(4, SPLIT_SEEDS["train"]))
    assert again.json["rows"]["left_out"] == {"seen in training": len(ROWS) + 4}


def test_recertifying_on_the_certification_rows_repeats_the_pipelines_counts(cli, evaluate, bundle):
    old = build_bundle(Path("old"), certification_rows=0)
    renewed = evaluate(old, make_rows(200, SPLIT_SEEDS["certification"]), "--recertify", "new").json
    claims = renewed["recertified"]["certificate"], cli("inspect", bundle, "--json").json["certificate"]
    first, second = (claim["answer"] | {"start_threshold": None} for claim in claims)
    assert first == second


def test_recertifying_on_data_that_the_model_gets_wrong_escalates_everything(evaluate, bundle):
    assert evaluate(bundle, MISLABELLED, "--recertify", "new").code == 4
    assert sortgate.load("new").predict([ROWS[2].text])[0].reasons == ("not_certified",)


def test_subclass_is_not_violated_because_few_rows_have_one(evaluate, bundle):
    """One type in thirty is wrong, whether or not its row has a subclass."""
    rows = [replace(r, sublabel=r.sublabel if i % 7 == 0 else None) for i, r in enumerate(make_rows(2400, 9))]
    invoices = [replace(r, label="contract") if i % 30 == 0 else r for i, r in enumerate(rows[2::4])]
    swapped = [
        replace(r, label="invoice", sublabel=None) if i % 30 == 0 else r for i, r in enumerate(rows[::4])
    ]
    result = evaluate(bundle, [*invoices, *swapped, *rows[1::4]]).json["sublabel"]
    assert result["risk"] > 0.05
    assert result["verdict"] == "too_few_rows"


def test_escalations_alone_are_called_no_random_sample_and_cannot_recertify(evaluate, bundle):
    rows = [replace(row, text=text(row.id)) for row in ROWS[:60]]
    result = evaluate(bundle, rows)
    assert (result.code, result.json["verdict"]) == (4, "not_random")
    assert "look like escalated inputs" in result.err
    assert "Only a random sample" in evaluate(bundle, rows, "--recertify", "new").err
    assert not Path("new").exists()


def test_accepted_rows_alone_cannot_loosen_a_threshold():
    claim = Claim(0.05, 0.8, 0.9, rows=500, accepted=350, errors=5)
    found = [
        check(Sample(np.full(300, 0.9) - (np.arange(300) < n), np.zeros(300, bool)), claim) for n in (0, 80)
    ]
    assert [selection(each, claim) for each in found] == ["accepted", None]


@pytest.mark.parametrize("sketch_bytes", [256, 64])
def test_texts_that_are_only_just_near_duplicates_of_seen_rows_are_recognised(tmp_path, sketch_bytes):
    rows, dataset = distinct_rows(500), DatasetSettings()
    write_seen(tmp_path, rows, dataset)
    evidence = Evidence(dataset, SweepSettings(), np.load(tmp_path / "seen.npy")[:, :sketch_bytes], [])
    near, far = ([replace(r, text=f"{r.text} {text(f'+{r.id}', n)}") for r in rows] for n in (14, 84))
    assert jaccard(shingles(rows[0].text, 5), shingles(near[0].text, 5)) == 0.8
    assert sum(map(evidence.has_seen, near)) >= 497
    assert not any(map(evidence.has_seen, far))


def test_near_miss_is_stated_by_inspect_and_tested_against_its_own_bound(cli, evaluate):
    folder = build_bundle(Path("near"), certification_rows=52, ceiling_ratio=1.5)
    claim = cli("inspect", folder, "--json").json["certificate"]["answer"]
    assert claim["risk_budget"] == 0.05 < claim["risk_bound"] <= 0.075
    assert "The budget of 5% was missed" in cli("inspect", folder).out
    assert evaluate(folder, ROWS).json["answer"]["risk_budget"] == claim["risk_bound"]


def test_cut_of_a_protected_class_applies_in_serving_in_evaluate_and_after_recertifying(cli, evaluate):
    folder, rows = build_bundle(Path("protected")), make_rows(200, 9)
    opened, certificate = open_bundle(folder), read_json(folder / CERTIFICATE)
    others = assess_rows(opened.model, [row for row in rows if row.label != "letter"], opened.calibration)
    cuts = {"letter": float(np.quantile([item.chance("letter") for item in others], 0.9))}
    certificate["thresholds"]["cuts"] = cuts
    write_json(folder / CERTIFICATE, certificate)
    seal(folder, {})

    decisions = sortgate.load(folder).predict([row.text for row in rows])
    assert any(decision.reasons == ("rare_class",) for decision in decisions)
    result = evaluate(folder, rows, "--recertify", "renewed").json
    assert result["answer"]["accepted"] == sum(decision.route == "accept" for decision in decisions)
    assert result["recertified"]["certificate"]["thresholds"]["cuts"] == cuts
    assert "rare_class" in cli("inspect", "renewed").out


def test_class_that_is_missed_too_often_violates_the_certificate_though_the_budget_holds(evaluate, bundle):
    rows = make_rows(800, 9)
    as_letters = [replace(row, label="letter") for row in rows if row.label == "invoice"][:20]
    result = evaluate(bundle, [row for row in rows if row.label == "contract"] + as_letters)
    assert result.json["answer"]["verdict"] != "violated"
    assert (result.code, result.json["verdict"]) == (3, "violated")
    assert "rows of letter as another class" in result.json["warnings"][0]
