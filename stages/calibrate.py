"""Fit fusion weights, temperatures and guards on validation, and score the rows that certify."""

from sortgate.data.rows import read_split
from sortgate.measure.outcomes import judge, score_rows, write_outcomes
from sortgate.runtime.files import write_json
from sortgate.runtime.model import open_model
from sortgate.task import Task, run


def main(task: Task) -> None:
    model, folder = open_model(task.paths.model_files()), task.paths.calibrate
    rows = {split: read_split(task.paths.dataset, split) for split in ("validation", "certification")}
    scores = {split: score_rows(model, rows[split]) for split in rows}

    fitted = task.kind.calibrate.fit(model, rows["validation"], scores["validation"], task.params.calibrate)

    for name, calibration in fitted.items():
        write_json(folder / name / "calibration.json", calibration)
        for split in rows:
            write_outcomes(
                folder / name / f"{split}.parquet",
                judge(rows[split], model.assess(scores[split], calibration)),
            )


if __name__ == "__main__":
    run(main)
