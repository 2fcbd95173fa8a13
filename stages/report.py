"""Predict the test split through the bundle, and write metrics, plots, a page and a model card."""

from sortgate.certify.outcomes import write_outcomes
from sortgate.certify.scorecard import evaluate, write_scorecard
from sortgate.data.readers import run_checks
from sortgate.data.rows import read_split, read_validation
from sortgate.report.build import Artefacts, build_report
from sortgate.report.pages import metrics, render_card, render_page, write_plots
from sortgate.runtime.bundle import CALIBRATION, MANIFEST, Bundle, open_bundle, read_certificate
from sortgate.runtime.files import read_json, visible_files, write_json
from sortgate.task import Paths, Task, run


def main(task: Task) -> None:
    paths, params = task.paths, task.params
    bundle = open_bundle(paths.bundle)
    baseline = Bundle(
        bundle.model,
        bundle.model.calibration_from(read_json(paths.calibrate / "baseline" / CALIBRATION)),
        read_certificate(paths.sweep / "baseline").thresholds,
    )
    rows, scores = task.kind.calibrate.validation_scores(
        bundle.model, read_validation(paths.dataset), paths.held_out
    )
    validation = evaluate(rows, bundle, baseline, scores)
    tested = read_split(paths.dataset, "test", all_rows=True)
    test = evaluate(tested, bundle, baseline) if tested else validation
    checks = [run_checks(task.sources, params.dataset, side.parse) for side in (test.model, test.baseline)]

    measures = task.kind.measures
    report = build_report(measures, test, validation, checks, _artefacts(paths), params.report)

    write_outcomes(paths.report / "test.parquet", test.all_rows.outcomes)
    write_scorecard(paths.scorecard, {"validation": validation, "test": test}, measures.mark_rows)
    (paths.report / "report.html").write_bytes(render_page(report).encode())
    (paths.report / "model_card.md").write_bytes(render_card(report).encode())
    write_json(paths.metrics, {task.name: metrics(report)})
    write_json(paths.checks, report.checks)
    write_plots(report, paths.plots)

    for warning in report.warnings:
        print(f"warning: {warning}")
    for check in report.checks:
        print(f"check {check.name}: {'passed' if check.passed else 'FAILED'}, {check.found}")
    print(f"report: {paths.report / 'report.html'}")


def _artefacts(paths: Paths) -> Artefacts:
    return Artefacts(
        manifest=read_json(paths.manifest),
        provenance=read_json(paths.bundle / MANIFEST)["provenance"],
        certificate=read_certificate(paths.bundle),
        parity=read_json(paths.parity),
        learning=read_json(paths.finetune / "curve.json"),
        risk_coverage={n: read_json(paths.sweep / n / "risk_coverage.json") for n in ("model", "baseline")},
        bundle_bytes=sum(file.stat().st_size for file in visible_files(paths.bundle).values()),
    )


if __name__ == "__main__":
    run(main)
