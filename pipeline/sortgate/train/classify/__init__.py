"""A document gets a type and, within the type, a subclass."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # mypy holds each module to its step's protocol.
    from sortgate.runtime.classify import Heads
    from sortgate.runtime.classify.decode import ClassifierCalibration, ClassifierScores
    from sortgate.runtime.classify.model import ClassifierModel
    from sortgate.train import kinds
    from sortgate.train.classify import (
        baseline,
        calibrate,
        corpus,
        dataset,
        finetune,
        measures,
        network,
        settings,
    )

    _1: kinds.DatasetStep[Heads] = dataset
    _2: kinds.BaselineStep[Heads, settings.ClassifierBaselineSettings, settings.ClassifierInputSettings] = (
        baseline
    )
    _3: kinds.CorpusStep[settings.ClassifierInputSettings] = corpus
    _4: kinds.NetworkStep[Heads, network.Classifier] = network
    _5: kinds.FinetuneStep[Heads, network.Classifier, settings.Params] = finetune
    _6: kinds.CalibrateStep[ClassifierModel, ClassifierScores, settings.ClassifierCalibrateSettings] = (
        calibrate
    )
    _7: kinds.MeasuresStep[ClassifierScores, ClassifierCalibration] = measures
