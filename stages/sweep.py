"""Certify the thresholds at which the model, and for comparison the baseline, may answer alone."""

from sortgate.certify.outcomes import read_outcomes
from sortgate.certify.sweep import certify_gate, risk_coverage, with_budget
from sortgate.runtime.files import write_json
from sortgate.task import Task, run


def main(task: Task) -> None:
    settings = task.params.sweep
    for name in ("model", "baseline"):
        validation = read_outcomes(task.paths.calibrate / name / "validation.parquet")
        certification = read_outcomes(task.paths.calibrate / name / "certification.parquet")
        certificate = certify_gate(validation, certification, settings)
        settings = with_budget(settings, certificate)
        write_json(task.paths.sweep / name / "certificate.json", certificate)
        write_json(task.paths.sweep / name / "risk_coverage.json", risk_coverage(validation, certification))
        if name == "model":
            print(*certificate.describe(), sep="\n")


if __name__ == "__main__":
    run(main)
