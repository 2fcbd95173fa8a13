"""Fit fusion weights, temperatures and guards on validation, and score the rows that certify."""

from sortgate.certify.outcomes import assess_rows, judge, write_outcomes
from sortgate.data.rows import read_split, read_validation
from sortgate.runtime.files import write_json
from sortgate.runtime.model import open_model
from sortgate.task import Task, run


def main(task: Task) -> None:
    model, folder = open_model(task.paths.model_files()), task.paths.calibrate
    step, dataset = task.kind.calibrate, task.paths.dataset
    certification = read_split(dataset, "certification")
    validation, scores = step.validation_scores(model, read_validation(dataset), task.paths.held_out)
    for name, calibration in step.fit(model, validation, scores, task.params.calibrate).items():
        outcomes = {
            "validation": judge(validation, model.assess(scores, calibration)),
            "certification": judge(certification, assess_rows(model, certification, calibration)),
        }
        write_json(folder / name / "calibration.json", calibration)
        for split, judged in outcomes.items():
            write_outcomes(folder / name / f"{split}.parquet", judged)


if __name__ == "__main__":
    run(main)
