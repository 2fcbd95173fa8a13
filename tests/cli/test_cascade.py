import shutil
from dataclasses import replace

import numpy as np
import pytest

from bundles import make_rows
from sortgate.errors import SortgateError
from sortgate.runtime.bundle import open_bundle
from sortgate.runtime.classify.decode import Fusion
from sortgate.runtime.decision import decide
from sortgate.runtime.gate import Gate


def test_gate_runs_the_encoder_only_on_unclear_texts_and_decides_as_was_certified(bundle, monkeypatch):
    opened, documents = open_bundle(bundle), [row.document for row in make_rows(40, 99)]
    model, alone = opened.model, Fusion(lexical=1)
    scores, calibration = (
        model.score(documents),
        replace(opened.calibration, heads=dict.fromkeys(model.heads, alone)),
    )
    middle = float(np.median([item.confidence for item in model.assess(scores, calibration)]))
    calibration.heads["type"] = replace(alone, encoder=1, cascade=replace(alone, min_confidence=middle))
    certified = [
        decide(document.id, item, opened.thresholds)
        for document, item in zip(documents, model.assess(scores, calibration), strict=True)
    ]

    run, windows = model.graph.run, []
    monkeypatch.setattr(model.graph, "run", lambda sequences: run(windows.extend(sequences) or sequences))
    assert Gate(replace(opened, calibration=calibration)).predict(documents) == certified
    read = [decision.read.windows for decision in certified if decision.read]
    assert (len(read), sum(read)) == (20, len(windows))


def test_lazy_bundle_decides_alike_and_refuses_a_graph_that_changed_before_it_was_needed(bundle, tmp_path):
    documents, folder = (
        [row.document for row in make_rows(5, 99)],
        shutil.copytree(bundle, tmp_path / "bundle"),
    )
    eager, lazy, late = (
        open_bundle(folder),
        open_bundle(folder, lazily=True),
        open_bundle(folder, lazily=True),
    )
    assert lazy.model.assess(lazy.model.score(documents), None) == eager.model.assess(
        eager.model.score(documents), None
    )

    (folder / "model.onnx").write_bytes(b"another")
    lexical = replace(late.calibration, heads=dict.fromkeys(late.model.heads, Fusion(lexical=1)))
    assert len(late.model.score(documents, lexical)) == len(documents)
    with pytest.raises(SortgateError, match="changed since the bundle was opened"):
        late.model.score(documents)
