"""What the report says of a classifier."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sortgate.data.rows import Row
from sortgate.export.outcomes import is_correct
from sortgate.kinds.classify.targets import IGNORED, Targets, head_f1, targets
from sortgate.report.evaluation import Evaluation, Side
from sortgate.report.figures import Figure, common_figures, compared, share, share_among
from sortgate.report.scorecard import Mark, marks
from sortgate.report.tables import Cell, Details, Table, mistakes
from sortgate.runtime.classify.decode import Scores, choose_subclass, encoder_alone, softmax, window_logits
from sortgate.runtime.classify.labels import TYPE_HEAD, Heads, subclass_head
from sortgate.runtime.decision import UNKNOWN, Decision
from sortgate.runtime.model import Calibration
from sortgate.stats.calibration import CONFIDENT, ece
from sortgate.stats.f1 import f1_per_class
from sortgate.stats.intervals import Statistic, bootstrap, proportion, ratio

HEADLINES = (
    "macro_f1",
    "sublabel_macro_f1",
    "baseline_sublabel_macro_f1",
    "sublabel_coverage",
    "sublabel_risk",
    "encoder_share",
)

_ENOUGH_TO_SUSPECT = 10
_ENOUGH_TO_BE_PERFECT = 30


def figures(evaluation: Evaluation) -> list[Figure]:
    rows, heads = evaluation.rows, _heads(evaluation)
    truth = targets(rows, heads)

    def sublabel_errors(side: Side) -> list[bool]:
        accepted = (o for o, d in zip(side.outcomes, side.decisions, strict=True) if d.sublabel != UNKNOWN)
        return [not outcome.sublabel_correct for outcome in accepted if outcome.sublabel_correct is not None]

    predicted = {
        s: _predicted(evaluation, s.bundle.calibration) for s in (evaluation.model, evaluation.baseline)
    }

    def of_head(label: str) -> Figure:
        head, meaning = subclass_head(label), f"Subclass macro-F1 of {label}, given the type"
        name = f"sublabel_macro_f1_{label}"
        return compared(name, meaning, evaluation, lambda side: _f1(truth[head], predicted[side][head]))

    subclasses = [
        compared(
            "sublabel_macro_f1",
            "Subclass macro-F1; a wrong type is a miss",
            evaluation,
            partial(_end_to_end, 2, evaluation),
        ),
        share(
            "sublabel_coverage",
            "Subclass accepted",
            evaluation,
            lambda side: [d.sublabel != UNKNOWN for d in side.decisions],
        ),
        share_among("sublabel_risk", "Type or subclass wrong, of those", evaluation, sublabel_errors),
    ]
    return [
        *common_figures(evaluation, "Type accuracy"),
        _window_ece(evaluation, truth),
        share(
            "encoder_share",
            "Read by the encoder; the linear model answers the rest alone",
            evaluation,
            lambda side: [d.read is not None for d in side.decisions],
        ),
        compared("macro_f1", "Type macro-F1", evaluation, partial(_end_to_end, 1, evaluation)),
        *(subclasses if len(heads) > 1 else [Figure(f.name, f.meaning, None) for f in subclasses]),
        *(of_head(label) for label in heads[TYPE_HEAD] if subclass_head(label) in heads),
    ]


def _end_to_end(depth: int, evaluation: Evaluation, side: Side) -> Statistic:
    """Macro-F1 on the first `depth` levels of the label. A class that training lacks counts as missed."""
    actual = [(row.label, row.sublabel)[:depth] for row in evaluation.rows]
    codes = {name: code for code, name in enumerate(dict.fromkeys(actual)) if None not in name}
    guessed = [(d.guess.label, d.guess.sublabel)[:depth] if d.guess else () for d in side.decisions]
    return _f1(*(np.array([codes.get(name, IGNORED) for name in names]) for names in (actual, guessed)))


def _uncalibrated(evaluation: Evaluation, side: Side) -> tuple[NDArray, NDArray]:
    """The encoder alone, as it was trained: its confidence in each type, and whether that is right."""
    answers = side.bundle.model.assess(evaluation.scores, None)
    return np.array([a.confidence for a in answers]), np.array(
        list(map(is_correct, evaluation.rows, answers))
    )


def _uncalibrated_ece(evaluation: Evaluation, side: Side) -> Statistic:
    confidence, correct = _uncalibrated(evaluation, side)
    return lambda rows: ece(confidence[rows], correct[rows])


def _confident_wrong(confidence: NDArray, correct: NDArray) -> Statistic:
    return ratio(np.stack([~correct & (confidence >= CONFIDENT), ~correct], axis=1))


STATISTICS: dict[str, Callable[[Evaluation, Side], Statistic]] = {
    "macro_f1": partial(_end_to_end, 1),
    "sublabel_macro_f1": partial(_end_to_end, 2),
    "ece_uncalibrated": _uncalibrated_ece,
    "confident_wrong": lambda _, side: _confident_wrong(side.confidence, side.correct),
    "confident_wrong_uncalibrated": lambda evaluation, side: _confident_wrong(
        *_uncalibrated(evaluation, side)
    ),
}


def details(evaluation: Evaluation, quote: bool) -> Details:
    heads, side = _heads(evaluation), evaluation.model
    truth, predicted = targets(evaluation.rows, heads), _predicted(evaluation, side.bundle.calibration)
    baseline = _predicted(evaluation, evaluation.baseline.bundle.calibration)
    alone = _predicted(evaluation, encoder_alone(heads))
    warnings = [
        w
        for head in heads
        for w in head_warnings(head, list(heads[head]), truth[head], predicted[head], alone[head])
    ]
    if unseen := sorted({str(row.label) for row in evaluation.rows} - set(heads[TYPE_HEAD])):
        warnings.append(f"Test has types that training lacks: {', '.join(unseen)}.")
    shares = [(head, side.bundle.calibration["heads"][head]["encoder"]) for head in heads]
    if not any(weight for _, weight in shares):
        warnings.append("The encoder does not help on validation, so the linear model answers alone.")

    f1_rows = [row for h in heads for row in _f1_rows(h, heads[h], truth[h], predicted[h], baseline[h])]
    columns = ("Head", "Class", "Training rows", "Test rows", "F1", "Baseline F1")
    return Details(
        tables=[
            Table("F1 per head", columns, f1_rows, "A subclass head is judged on the rows of its own type."),
            Table("Fusion", ("Head", "The encoder's weight"), shares, "The linear model has the rest."),
            _errors_by_type(side, list(heads[TYPE_HEAD])),
            mistakes(evaluation, _describe, quote),
        ],
        confusion=[
            (str(o.label), o.assessment.guess.label if o.assessment.guess else UNKNOWN) for o in side.outcomes
        ],
        warnings=warnings,
    )


def mark_rows(evaluation: Evaluation, side: Side) -> list[list[Mark]]:
    """A subclass head is judged on the rows of its own type."""
    heads, predicted = _heads(evaluation), _predicted(evaluation, side.bundle.calibration)
    marked = []
    for position, row in enumerate(evaluation.rows):
        labels = ((TYPE_HEAD, row.label), (subclass_head(str(row.label)), row.sublabel))
        actual = {head: name for head, name in labels if head in heads and name is not None}
        codes = {head: predicted[head][position] for head in actual}
        found = [(head, list(heads[head])[code]) for head, code in codes.items() if code != IGNORED]
        marked.append(marks(actual.items(), found))
    return marked


def head_warnings(
    head: str, classes: Sequence[str], truth: NDArray, predicted: NDArray, encoder: NDArray
) -> Iterator[str]:
    """`encoder` is what it predicts alone: fusion can hide its collapse."""
    known = truth != IGNORED
    if known.sum() < _ENOUGH_TO_SUSPECT or len(set(truth[known])) < 2:
        return
    if known.sum() >= _ENOUGH_TO_BE_PERFECT and (truth == predicted)[known].all():
        yield f"The {head} head is right on all {known.sum()} test rows. Does the text give the label away?"
    for subject, answers in (("The", predicted[known]), ("The encoder's own", encoder[known])):
        favourite = int(np.bincount(answers.clip(0)).argmax())
        given, due = np.mean(answers == favourite), np.mean(truth[known] == favourite)
        if given >= 0.95 and due <= 0.85:
            says = f'"{classes[favourite]}" for {given:.0%} of rows, where {due:.0%} are'
            yield f"{subject} {head} head has collapsed: it says {says}."
            return


def _heads(evaluation: Evaluation) -> Heads:
    return evaluation.model.bundle.model.graph.labels


def _predicted(evaluation: Evaluation, calibration: Calibration) -> Targets:
    """Every head's class for every row, as if the row were of that head's type."""
    heads = _heads(evaluation)

    def choice(scores: Scores | str, head: str) -> int:
        if isinstance(scores, str):
            return IGNORED
        if head == TYPE_HEAD:
            return int(window_logits(scores, head, heads, calibration).mean(axis=0).argmax())
        return list(heads[head]).index(choose_subclass(scores, head, heads, calibration)[0])

    return {head: np.array([choice(scores, head) for scores in evaluation.scores]) for head in heads}


def _f1(truth: NDArray, predicted: NDArray) -> Statistic:
    return lambda rows: head_f1(truth[rows], predicted[rows])


def _window_ece(evaluation: Evaluation, truth: Targets) -> Figure:
    """Documents are resampled, with all their windows."""
    heads, calibration = _heads(evaluation), evaluation.model.bundle.calibration
    documents = []
    for scores, code in zip(evaluation.scores, truth[TYPE_HEAD], strict=True):
        if isinstance(scores, Scores):
            votes = softmax(window_logits(scores, TYPE_HEAD, heads, calibration))
            documents.append(np.stack([votes.max(axis=1), votes.argmax(axis=1) == code]))
    estimate = bootstrap(lambda rows: ece(*np.concatenate([documents[i] for i in rows], 1)), len(documents))
    return Figure("window_ece", "The same, per window", estimate)


def _f1_rows(
    head: str, classes: dict[str, int], truth: NDArray, model: NDArray, baseline: NDArray
) -> Iterator[list[Cell]]:
    known = truth != IGNORED
    scores = [f1_per_class(truth[known], side[known], len(classes)) for side in (model, baseline)]
    for code, (name, training_rows) in enumerate(classes.items()):
        support = int((truth == code).sum())
        yield [head, name, training_rows, support, *(float(f1[code]) if support else None for f1 in scores)]


def _errors_by_type(side: Side, labels: Sequence[str]) -> Table:
    answers = np.array([decision.label for decision in side.decisions])
    wrong = [~side.correct[side.accepted & (answers == label)] for label in labels]
    rows = [(label, len(errors), proportion(errors)) for label, errors in zip(labels, wrong, strict=True)]
    note = "The certificate bounds the error over all accepted inputs, not within each type."
    return Table("Error by accepted type", ("Predicted type", "Accepted", "Wrong"), rows, note)


def _describe(item: Row | Decision) -> str:
    answer = item if isinstance(item, Row) else item.guess
    return " / ".join(filter(None, (answer.label, answer.sublabel))) if answer else ""
