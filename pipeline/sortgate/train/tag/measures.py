"""What the report says of a tagger."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sortgate.certify.calibration import CONFIDENT, ece
from sortgate.certify.intervals import Rate, Statistic, ratio
from sortgate.certify.outcomes import is_correct
from sortgate.certify.scorecard import Evaluation, Figure, Mark, Side, compared, marks, scorecard_figures
from sortgate.data.rows import Row
from sortgate.report.tables import Details, ReportTable, mistakes
from sortgate.runtime.decision import Decision
from sortgate.runtime.tag import Labels
from sortgate.runtime.tag.decode import TaggerCalibration, TaggerScores, assess, fuse, student_answer
from sortgate.runtime.tag.lexical import marginals, valid, viterbi
from sortgate.text import Span, split_words
from sortgate.train.tag.targets import to_tags

HEADLINES: tuple[str, ...] = (
    "span_f1",
    "token_confident_wrong",
    "token_confident_wrong_uncalibrated",
    "parse_confident_wrong",
    "parse_confident_wrong_uncalibrated",
    "accuracy_no_commas",
    "encoder_share",
)

_VARIANTS: dict[str, tuple[str, Callable[[str], str]]] = {
    "accuracy_no_commas": ("Exact match with commas stripped", lambda text: text.replace(",", " ")),
    "accuracy_lower_case": ("Exact match, lower-cased", str.lower),
    "accuracy_upper_case": ("Exact match, upper-cased", str.upper),
}


_Side = Side[TaggerScores, TaggerCalibration]
_Evaluation = Evaluation[TaggerScores, TaggerCalibration]


def figures(evaluation: _Evaluation) -> list[Figure]:
    meanings = {
        "ece_uncalibrated": "The same, before calibration",
        "span_f1": "F1 over all spans",
        "encoder_share": "Read by the encoder; a feature CRF answers the rest alone",
        **{
            f"{unit}_confident_wrong{suffix}": f"Of wrong {unit}s, those at {CONFIDENT} or more, {when}"
            for unit in ("token", "parse")
            for suffix, when in (("_uncalibrated", "before calibration"), ("", "after calibration"))
        },
        **{name: meaning for name, (meaning, _) in _VARIANTS.items()},
    }
    return [
        *scorecard_figures(evaluation, mark_rows, "Exact match of the whole string"),
        *(compared(name, meaning, evaluation, STATISTICS[name]) for name, meaning in meanings.items()),
    ]


def _right_once_changed(change: Callable[[str], str], side: _Side) -> Statistic:
    pairs = zip(side.parse([change(row.text) for row in side.rows]), side.rows, strict=True)
    return Rate([_content(spans, change) == _content(row.spans or (), change) for spans, row in pairs])


def _uncalibrated(side: _Side) -> TaggerCalibration:
    return replace(side.bundle.calibration, temperature=1, cascade_confidence=None)


def _encoder_share(side: _Side) -> Statistic:
    calibration = side.bundle.calibration
    if not calibration.encoder:
        return Rate(np.zeros(len(side.scores), bool))
    return Rate([not isinstance(item, str) and not student_answer(item, calibration) for item in side.scores])


def _confident_wrong(unit: str, calibrated: bool, side: _Side) -> Statistic:
    calibration = side.bundle.calibration if calibrated else _uncalibrated(side)
    return ratio(confident_wrong_counts(side.rows, side.scores, _labels(side), calibration)[unit])


def _uncalibrated_ece(side: _Side) -> Statistic:
    parses = side.bundle.model.assess(side.scores, _uncalibrated(side))
    confidence = np.array([parse.confidence for parse in parses])
    return lambda picked: ece(confidence[picked], side.correct[picked])


STATISTICS: dict[str, Callable[[_Side], Statistic]] = {
    "span_f1": lambda side: ratio(_span_counts(side.rows, side.decisions)),
    "ece_uncalibrated": _uncalibrated_ece,
    "encoder_share": _encoder_share,
    **{name: partial(_right_once_changed, change) for name, (_, change) in _VARIANTS.items()},
    **{
        f"{unit}_confident_wrong{suffix}": partial(_confident_wrong, unit, calibrated)
        for unit in ("token", "parse")
        for suffix, calibrated in (("_uncalibrated", False), ("", True))
    },
}


def details(evaluation: _Evaluation, quote: bool) -> Details:
    rows, side = evaluation.model.rows, evaluation.model

    def f1(of: _Side, label: str) -> float:
        return ratio(_span_counts(rows, of.decisions, label))(np.arange(len(rows)))

    def describe(item: Row | Decision) -> str:
        return " · ".join(f"{s.label}: {s.text}" if quote else s.label for s in item.spans or ())

    f1_rows, warnings = [], []
    for label, training_spans in _labels(side).items():
        support = sum(span.label == label for row in rows for span in row.spans or ())
        scores = [f1(of, label) if support else None for of in (side, evaluation.baseline)]
        f1_rows.append([label, training_spans, support, *scores])
        if support >= 10 and not scores[0]:
            warnings.append(f'The tagger finds none of the {support} "{label}" spans in test.')
    if len(rows) >= 30 and side.correct.all():
        warnings.append(f"All {len(rows)} test rows are right. Check that they are as varied as real input.")

    columns = ("Label", "Real training spans", "Test spans", "F1", "Baseline F1")
    return Details(
        tables=[ReportTable("F1 per label", columns, f1_rows), mistakes(side, describe, quote)],
        confusion=[
            (_label_at(word.start, row), _label_at(word.start, decision))
            for row, decision in zip(rows, side.decisions, strict=True)
            for word in split_words(row.text)
        ],
        warnings=warnings,
    )


def mark_rows(side: _Side) -> list[list[Mark]]:
    return [
        marks(*([("spans", s.label, s.start, s.end) for s in item.spans or ()] for item in pair))
        for pair in zip(side.rows, side.decisions, strict=True)
    ]


def confident_wrong_counts(
    rows: Sequence[Row], scores: Sequence[TaggerScores | str], labels: Labels, calibration: TaggerCalibration
) -> dict[str, NDArray]:
    """Count the errors of each row, in tokens and in parses. Each array is [row, (confidently wrong, wrong)].

    A token is a word, as sure as its tag's marginal in the fused tagger, whether or not the student answers.
    """
    counts = {unit: np.zeros((len(rows), 2)) for unit in ("token", "parse")}
    scored = {position: item for position, item in enumerate(scores) if isinstance(item, TaggerScores)}
    places, items = list(scored), list(scored.values())
    for place, parse in zip(places, assess(items, labels, calibration), strict=True):
        counts["parse"][place] = _tally(not is_correct(rows[place], parse), parse.confidence)
    if not items:
        return counts
    truth = [to_tags(rows[place], split_words(rows[place].text), labels) for place in places]
    emissions, transitions = fuse(items, calibration)
    lengths = np.array([len(row_tags) for row_tags in truth])
    chain = emissions, valid(transitions), lengths
    tags = viterbi(*chain)
    row_starts = lengths.cumsum()[:-1]
    wrong = np.split(tags != np.concatenate(truth), row_starts)
    confidence = np.split(marginals(*chain)[np.arange(len(tags)), tags], row_starts)
    for place, row_wrong, row_confidence in zip(places, wrong, confidence, strict=True):
        counts["token"][place] = _tally(row_wrong, row_confidence)
    return counts


def _tally(wrong: NDArray | bool, confidence: NDArray | float) -> tuple[int, int]:
    return int(np.sum(wrong & (confidence >= CONFIDENT))), int(np.sum(wrong))


def _labels(side: _Side) -> Labels:
    return side.bundle.model.graph.labels


def _span_counts(rows: Sequence[Row], decisions: Sequence[Decision], label: str | None = None) -> NDArray:
    """Return [row, (twice the hits, true and predicted spans together)], whose ratio is F1."""
    counts = []
    for pair in zip(rows, decisions, strict=True):
        true, found = ({s for s in item.spans or () if label in (None, s.label)} for item in pair)
        counts.append((2 * len(true & found), len(true) + len(found)))
    return np.array(counts)


def _content(spans: Iterable[Span], change: Callable[[str], str]) -> list[tuple[str, list[str]]]:
    """Return each span's label and words, without the offsets, which a change of case can move."""
    return [(span.label, [word.text for word in split_words(change(span.text))]) for span in spans]


def _label_at(offset: int, item: Row | Decision) -> str:
    return next((span.label for span in item.spans or () if span.start <= offset < span.end), "(none)")
