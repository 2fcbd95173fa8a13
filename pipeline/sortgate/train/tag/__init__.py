"""A short string gets labelled spans."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # mypy holds each module to its step's protocol.
    from sortgate.runtime.tag import Labels
    from sortgate.runtime.tag.decode import TaggerCalibration, TaggerScores
    from sortgate.runtime.tag.model import TaggerModel
    from sortgate.train import kinds
    from sortgate.train.tag import baseline, calibrate, corpus, dataset, finetune, measures, network, settings

    _1: kinds.DatasetStep[Labels] = dataset
    _2: kinds.BaselineStep[Labels, settings.TaggerBaselineSettings, settings.TaggerInputSettings] = baseline
    _3: kinds.CorpusStep[settings.TaggerInputSettings] = corpus
    _4: kinds.NetworkStep[Labels, network.Tagger] = network
    _5: kinds.FinetuneStep[Labels, network.Tagger, settings.Params] = finetune
    _6: kinds.CalibrateStep[TaggerModel, TaggerScores, settings.TaggerCalibrateSettings] = calibrate
    _7: kinds.MeasuresStep[TaggerScores, TaggerCalibration] = measures
