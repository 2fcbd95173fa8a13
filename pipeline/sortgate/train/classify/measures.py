"""What the report says of a classifier."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sortgate.certify.calibration import CONFIDENT, ece
from sortgate.certify.intervals import Rate, Statistic, bootstrap, proportion
from sortgate.certify.scorecard import (
    MACRO_F1,
    Evaluation,
    Figure,
    Mark,
    Side,
    compared,
    entries,
    marks,
    scorecard_figures,
    statistics,
)
from sortgate.data.rows import Row
from sortgate.report import fields
from sortgate.report.tables import Cell, Details, ReportTable, mistakes
from sortgate.runtime.classify import TYPE_HEAD, Heads, subclass_head
from sortgate.runtime.classify.decode import (
    ClassifierCalibration,
    ClassifierScores,
    choose_subclass,
    encoder_alone,
    softmax,
    window_logits,
)
from sortgate.runtime.decision import UNKNOWN, Decision
from sortgate.train.classify.targets import IGNORED, Targets, f1_per_class, head_f1, targets

HEADLINES: tuple[str, ...] = (
    "macro_f1",
    "sublabel_macro_f1",
    "baseline_sublabel_macro_f1",
    "sublabel_coverage",
    "sublabel_risk",
    "encoder_share",
)

_ENOUGH_TO_SUSPECT = 10
_ENOUGH_TO_BE_PERFECT = 30


_Side = Side[ClassifierScores, ClassifierCalibration]
_Evaluation = Evaluation[ClassifierScores, ClassifierCalibration]


def figures(evaluation: _Evaluation) -> list[Figure]:
    heads = _heads(evaluation.model)
    more = [
        ("macro_f1", MACRO_F1 + TYPE_HEAD, "Type macro-F1"),
        ("sublabel_coverage", "sublabel_coverage", "Subclass accepted"),
        ("sublabel_risk", "sublabel_risk", "Type or subclass wrong, of those"),
        *(
            (f"sublabel_macro_f1_{label}", MACRO_F1 + head, f"Subclass macro-F1 of {label}, given the type")
            for label in heads[TYPE_HEAD]
            if (head := subclass_head(label)) in heads
        ),
    ]
    return [
        *scorecard_figures(evaluation, mark_rows, "Type accuracy", more),
        compared("sublabel_macro_f1", "Subclass macro-F1; a wrong type is a miss", evaluation, _end_to_end),
        _window_ece(evaluation.model),
        compared(
            "encoder_share",
            "Read by the encoder; the linear model answers the rest alone",
            evaluation,
            lambda side: Rate([d.read is not None for d in side.decisions]),
        ),
    ]


def _end_to_end(side: _Side) -> Statistic:
    """Return macro-F1 on type and subclass together. A class that training lacks counts as missed."""
    actual = [(row.label, row.sublabel) for row in side.rows]
    codes = {name: code for code, name in enumerate(dict.fromkeys(actual)) if None not in name}
    guessed = [(d.guess.label, d.guess.sublabel) if d.guess else (None, None) for d in side.decisions]
    truth, predicted = (np.array([codes.get(name, IGNORED) for name in names]) for names in (actual, guessed))
    return lambda rows: head_f1(truth[rows], predicted[rows])


def _uncalibrated(side: _Side) -> _Side:
    """Decide the same rows with the encoder alone, as it was trained."""
    return Side(replace(side.bundle, calibration=encoder_alone(_heads(side))), side.rows, side.scores)


def _confident_wrong(side: _Side) -> Statistic:
    return Rate(side.confidence >= CONFIDENT, ~side.correct)


def _of_scorecard(name: str, side: _Side) -> Statistic:
    return statistics(entries(side, mark_rows(side)))[name]


STATISTICS: dict[str, Callable[[_Side], Statistic]] = {
    "macro_f1": partial(_of_scorecard, MACRO_F1 + TYPE_HEAD),
    "sublabel_macro_f1": _end_to_end,
    "ece_uncalibrated": lambda side: _of_scorecard("ece", _uncalibrated(side)),
    "confident_wrong": _confident_wrong,
    "confident_wrong_uncalibrated": lambda side: _confident_wrong(_uncalibrated(side)),
}


def details(evaluation: _Evaluation, quote: bool) -> Details:
    side, heads = evaluation.model, _heads(evaluation.model)
    truth = targets(side.rows, heads)
    predicted, baseline, alone = map(_predicted, (side, evaluation.baseline, _uncalibrated(side)))
    warnings = [
        w
        for head in heads
        for w in head_warnings(head, list(heads[head]), truth[head], predicted[head], alone[head])
    ]
    if unseen := sorted({str(row.label) for row in side.rows} - set(heads[TYPE_HEAD])):
        warnings.append(f"Test has types that training lacks: {', '.join(unseen)}.")
    shares = [
        (head, fusion.encoder, fusion.neighbours) for head, fusion in side.bundle.calibration.heads.items()
    ]
    if not any(weight for _, weight, _ in shares):
        warnings.append("The encoder did not help in tuning, so the linear model answers alone.")

    f1_rows = [row for h in heads for row in _f1_rows(h, heads[h], truth[h], predicted[h], baseline[h])]
    columns = ("Head", "Class", "Training rows", "Test rows", "F1", "Baseline F1")
    return Details(
        tables=[
            ReportTable(
                "F1 per head", columns, f1_rows, "A subclass head is judged on the rows of its own type."
            ),
            ReportTable(
                "Fusion",
                ("Head", "The encoder's weight", "Its neighbours'"),
                shares,
                "The linear model has the rest.",
            ),
            _errors_by_type(side, list(heads[TYPE_HEAD])),
            mistakes(side, _describe, quote),
        ],
        confusion=[
            (str(o.label), o.assessment.guess.label if o.assessment.guess else UNKNOWN) for o in side.outcomes
        ],
        warnings=warnings,
    )


def mark_rows(side: _Side) -> list[list[Mark]]:
    """Mark each row for F1. A subclass head is judged on the rows of its own type."""
    if fields.schema_of(side).named:
        return fields.mark_rows(side)
    heads, predicted = _heads(side), _predicted(side)
    marked = []
    for position, row in enumerate(side.rows):
        labels = ((TYPE_HEAD, row.label), (subclass_head(str(row.label)), row.sublabel))
        actual = {head: name for head, name in labels if head in heads and name is not None}
        codes = {head: predicted[head][position] for head in actual}
        found = [(head, list(heads[head])[code]) for head, code in codes.items() if code != IGNORED]
        marked.append(marks(actual.items(), found))
    return marked


def head_warnings(
    head: str, classes: Sequence[str], truth: NDArray, predicted: NDArray, encoder: NDArray
) -> Iterator[str]:
    """Warn of a head that is suspiciously perfect, or that gives nearly every row one class.

    `encoder` is what the encoder predicts alone, since fusion can hide that it has collapsed.
    """
    known = truth != IGNORED
    if known.sum() < _ENOUGH_TO_SUSPECT or len(set(truth[known])) < 2:
        return
    if known.sum() >= _ENOUGH_TO_BE_PERFECT and (truth == predicted)[known].all():
        yield f"The {head} head is right on all {known.sum()} test rows. Does the text give the label away?"
    for subject, answers in (("The", predicted[known]), ("The encoder's own", encoder[known])):
        favourite = int(np.bincount(answers.clip(0)).argmax())
        given, actual = np.mean(answers == favourite), np.mean(truth[known] == favourite)
        if given >= 0.95 and actual <= 0.85:
            says = f'"{classes[favourite]}" for {given:.0%} of rows, where {actual:.0%} are'
            yield f"{subject} {head} head has collapsed: it says {says}."
            return


def _heads(side: _Side) -> Heads:
    return side.bundle.model.graph.labels


def _predicted(side: _Side) -> Targets:
    """Return every head's class for every row, as if the row were of that head's type."""
    heads, calibration = _heads(side), side.bundle.calibration

    def choice(scores: ClassifierScores | str, head: str) -> int:
        if isinstance(scores, str):
            return IGNORED
        if head == TYPE_HEAD:
            return int(window_logits(scores, head, heads, calibration).mean(axis=0).argmax())
        return list(heads[head]).index(choose_subclass(scores, head, heads, calibration)[0])

    return {head: np.array([choice(scores, head) for scores in side.scores]) for head in heads}


def _window_ece(side: _Side) -> Figure:
    """Measure the calibration of single windows. Documents are resampled, with all their windows."""
    heads, calibration = _heads(side), side.bundle.calibration
    documents = []
    for scores, code in zip(side.scores, targets(side.rows, heads)[TYPE_HEAD], strict=True):
        if isinstance(scores, ClassifierScores):
            votes = softmax(window_logits(scores, TYPE_HEAD, heads, calibration))
            documents.append(np.stack([votes.max(axis=1), votes.argmax(axis=1) == code]))
    estimate = bootstrap(lambda rows: ece(*np.concatenate([documents[i] for i in rows], 1)), len(documents))
    return Figure("window_ece", "Expected calibration error, per window", estimate)


def _f1_rows(
    head: str, classes: dict[str, int], truth: NDArray, model: NDArray, baseline: NDArray
) -> Iterator[list[Cell]]:
    known = truth != IGNORED
    scores = [f1_per_class(truth[known], side[known], len(classes)) for side in (model, baseline)]
    for code, (name, training_rows) in enumerate(classes.items()):
        support = int((truth == code).sum())
        yield [head, name, training_rows, support, *(float(f1[code]) if support else None for f1 in scores)]


def _errors_by_type(side: _Side, labels: Sequence[str]) -> ReportTable:
    answers = np.array([decision.label for decision in side.decisions])
    wrong = [~side.correct[side.accepted & (answers == label)] for label in labels]
    rows = [(label, len(errors), proportion(errors)) for label, errors in zip(labels, wrong, strict=True)]
    note = "The certificate bounds the error over all accepted inputs, not within each type."
    return ReportTable("Error by accepted type", ("Predicted type", "Accepted", "Wrong"), rows, note)


def _describe(item: Row | Decision) -> str:
    answer = item if isinstance(item, Row) else item.guess
    return " / ".join(filter(None, (answer.label, answer.sublabel))) if answer else ""
