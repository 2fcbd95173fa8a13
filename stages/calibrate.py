"""Fit fusion weights, temperatures and guards on validation, and score the rows that certify."""

from sortgate.data.rows import read_split, read_validation
from sortgate.measure.outcomes import judge, score_rows, write_outcomes
from sortgate.runtime.files import write_json
from sortgate.runtime.model import open_model
from sortgate.task import Task, run


def main(task: Task) -> None:
    model, folder = open_model(task.paths.model_files()), task.paths.calibrate
    step, dataset = task.kind.calibrate, task.paths.dataset
    certification = read_split(dataset, "certification")
    splits = {
        "validation": step.validation_scores(model, read_validation(dataset), task.paths.held_out),
        "certification": (certification, score_rows(model, certification)),
    }
    for name, calibration in step.fit(model, *splits["validation"], task.params.calibrate).items():
        write_json(folder / name / "calibration.json", calibration)
        for split, (rows, scores) in splits.items():
            write_outcomes(folder / name / f"{split}.parquet", judge(rows, model.assess(scores, calibration)))


if __name__ == "__main__":
    run(main)
