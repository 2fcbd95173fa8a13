# Every stage runs once for each task in params.yaml: `dvc repro report@licenses` builds one task.
# DVC does not see imports, so each stage lists its code; a test checks that the lists are complete.

artifacts: # For DVC's model registry, which reads the tags that `sortgate promote` makes.
  licenses: {type: model, path: data/licenses/bundle}
  addresses: {type: model, path: data/addresses/bundle}

stages:
  sources:
    foreach: ${tasks}
    do:
      desc: Fetch the data and the encoder, and check them against their pins.
      cmd: python -m stages.sources ${key}
      deps:
        - stages/sources.py
        - pipeline/sortgate/data/fetch.py
        - pipeline/sortgate/data/settings.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/train/steps.py
      params:
        - tasks.${key}.sources
        - tasks.${key}.encoder.pin
      outs:
        - data/${key}/sources
        - data/${key}/encoder

  dataset:
    foreach: ${tasks}
    do:
      desc: Normalise, group near-duplicates, split four ways and audit for leaks.
      cmd: python -m stages.dataset ${key}
      deps:
        - data/${key}/sources
        - stages/dataset.py
        - pipeline/sortgate/data/audit.py
        - pipeline/sortgate/data/build.py
        - pipeline/sortgate/data/duplicates.py
        - pipeline/sortgate/data/fields.py
        - pipeline/sortgate/data/labels.py
        - pipeline/sortgate/data/readers.py
        - pipeline/sortgate/data/rows.py
        - pipeline/sortgate/data/settings.py
        - pipeline/sortgate/data/splits.py
        - pipeline/sortgate/examples
        - pipeline/sortgate/inputs
        - pipeline/sortgate/runtime/${item.kind}/__init__.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/schema/__init__.py
        - pipeline/sortgate/schema/classes.py
        - pipeline/sortgate/schema/field.py
        - pipeline/sortgate/schema/named.py
        - pipeline/sortgate/schema/spans.py
        - pipeline/sortgate/schema/specs.py
        - pipeline/sortgate/text.py
        - pipeline/sortgate/train/${item.kind}/dataset.py
        - pipeline/sortgate/train/steps.py
      params:
        - tasks.${key}.sources
        - tasks.${key}.dataset
      outs:
        - data/${key}/dataset
        - data/${key}/manifest.json:
            cache: false
        - splits/${key}.csv: # The stage reads it too, so that a row keeps its split as the data grows.
            cache: false
            persist: true

  tokenizer:
    foreach: ${tasks}
    do:
      desc: Copy the encoder's tokenizer, or train one on the training text.
      cmd: python -m stages.tokenizer ${key}
      deps:
        - data/${key}/dataset
        - data/${key}/encoder
        - stages/tokenizer.py
        - pipeline/sortgate/data/rows.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/schema/__init__.py
        - pipeline/sortgate/schema/classes.py
        - pipeline/sortgate/schema/field.py
        - pipeline/sortgate/schema/named.py
        - pipeline/sortgate/schema/spans.py
        - pipeline/sortgate/text.py
        - pipeline/sortgate/train/settings.py
        - pipeline/sortgate/train/steps.py
        - pipeline/sortgate/train/tokenizer.py
      params:
        - tasks.${key}.encoder.pin
        - tasks.${key}.tokenizer
      outs:
        - data/${key}/tokenizer

  baseline:
    foreach: ${tasks}
    do:
      desc: Fit the lexical model, which is both the one to beat and the encoder's partner.
      cmd: python -m stages.baseline ${key}
      deps:
        - data/${key}/dataset
        - stages/baseline.py
        - pipeline/sortgate/certify/calibration.py
        - pipeline/sortgate/data/rows.py
        - pipeline/sortgate/runtime/${item.kind}/__init__.py
        - pipeline/sortgate/runtime/${item.kind}/inputs.py
        - pipeline/sortgate/runtime/${item.kind}/lexical.py
        - pipeline/sortgate/runtime/encoder.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/runtime/index.py
        - pipeline/sortgate/schema/__init__.py
        - pipeline/sortgate/schema/classes.py
        - pipeline/sortgate/schema/field.py
        - pipeline/sortgate/schema/named.py
        - pipeline/sortgate/schema/spans.py
        - pipeline/sortgate/text.py
        - pipeline/sortgate/train/${item.kind}/baseline.py
        - pipeline/sortgate/train/${item.kind}/settings.py
        - pipeline/sortgate/train/${item.kind}/targets.py
        - pipeline/sortgate/train/ridge.py
        - pipeline/sortgate/train/steps.py
      params:
        - tasks.${key}.inputs
        - tasks.${key}.baseline
      outs:
        - data/${key}/baseline

  pretrain:
    foreach: ${tasks}
    do:
      desc: Pre-train the encoder on unlabelled text, or pass it on as it is.
      cmd: python -m stages.pretrain ${key}
      deps:
        - data/${key}/dataset
        - data/${key}/encoder
        - data/${key}/tokenizer
        - stages/pretrain.py
        - pipeline/sortgate/certify/calibration.py
        - pipeline/sortgate/data/rows.py
        - pipeline/sortgate/runtime/${item.kind}/__init__.py
        - pipeline/sortgate/runtime/${item.kind}/inputs.py
        - pipeline/sortgate/runtime/${item.kind}/lexical.py
        - pipeline/sortgate/runtime/encoder.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/runtime/index.py
        - pipeline/sortgate/schema/__init__.py
        - pipeline/sortgate/schema/classes.py
        - pipeline/sortgate/schema/field.py
        - pipeline/sortgate/schema/named.py
        - pipeline/sortgate/schema/spans.py
        - pipeline/sortgate/text.py
        - pipeline/sortgate/train/${item.kind}/network.py
        - pipeline/sortgate/train/${item.kind}/settings.py
        - pipeline/sortgate/train/${item.kind}/targets.py
        - pipeline/sortgate/train/bert.py
        - pipeline/sortgate/train/encoder.py
        - pipeline/sortgate/train/kinds.py
        - pipeline/sortgate/train/loop.py
        - pipeline/sortgate/train/objectives.py
        - pipeline/sortgate/train/ridge.py
        - pipeline/sortgate/train/settings.py
        - pipeline/sortgate/train/steps.py
      params:
        - runner
        - smoke
        - tasks.${key}.encoder
        - tasks.${key}.inputs
        - tasks.${key}.pretrain
      outs:
        - data/${key}/pretrain

  finetune:
    foreach: ${tasks}
    do:
      desc: Fit the probe on the frozen encoder, or train the encoder and keep the best epoch on validation.
      cmd: python -m stages.finetune ${key}
      deps:
        - data/${key}/dataset
        - data/${key}/tokenizer
        - data/${key}/baseline
        - data/${key}/pretrain
        - stages/finetune.py
        - pipeline/sortgate/certify/calibration.py
        - pipeline/sortgate/certify/outcomes.py
        - pipeline/sortgate/data/rows.py
        - pipeline/sortgate/runtime/${item.kind}
        - pipeline/sortgate/runtime/decision.py
        - pipeline/sortgate/runtime/encoder.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/runtime/index.py
        - pipeline/sortgate/runtime/model.py
        - pipeline/sortgate/schema/__init__.py
        - pipeline/sortgate/schema/classes.py
        - pipeline/sortgate/schema/field.py
        - pipeline/sortgate/schema/named.py
        - pipeline/sortgate/schema/spans.py
        - pipeline/sortgate/schema/specs.py
        - pipeline/sortgate/text.py
        - pipeline/sortgate/train/${item.kind}/finetune.py
        - pipeline/sortgate/train/${item.kind}/network.py
        - pipeline/sortgate/train/${item.kind}/settings.py
        - pipeline/sortgate/train/${item.kind}/targets.py
        - pipeline/sortgate/train/bert.py
        - pipeline/sortgate/train/encoder.py
        - pipeline/sortgate/train/export.py
        - pipeline/sortgate/train/int8.py
        - pipeline/sortgate/train/kinds.py
        - pipeline/sortgate/train/loop.py
        - pipeline/sortgate/train/objectives.py
        - pipeline/sortgate/train/ridge.py
        - pipeline/sortgate/train/settings.py
        - pipeline/sortgate/train/steps.py
      params:
        - epochs
        - runner
        - smoke
        - tasks.${key}.inputs
        - tasks.${key}.finetune
      outs:
        - data/${key}/finetune

  graph:
    foreach: ${tasks}
    do:
      desc: Export the ONNX graph that will ship, as int8 if validation allows it.
      cmd: python -m stages.graph ${key}
      deps:
        - data/${key}/dataset
        - data/${key}/tokenizer
        - data/${key}/baseline
        - data/${key}/pretrain
        - data/${key}/finetune
        - stages/graph.py
        - pipeline/sortgate/certify/calibration.py
        - pipeline/sortgate/certify/outcomes.py
        - pipeline/sortgate/data/rows.py
        - pipeline/sortgate/runtime/${item.kind}
        - pipeline/sortgate/runtime/decision.py
        - pipeline/sortgate/runtime/encoder.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/runtime/index.py
        - pipeline/sortgate/runtime/model.py
        - pipeline/sortgate/schema/__init__.py
        - pipeline/sortgate/schema/classes.py
        - pipeline/sortgate/schema/field.py
        - pipeline/sortgate/schema/named.py
        - pipeline/sortgate/schema/spans.py
        - pipeline/sortgate/schema/specs.py
        - pipeline/sortgate/text.py
        - pipeline/sortgate/train/${item.kind}/network.py
        - pipeline/sortgate/train/${item.kind}/settings.py
        - pipeline/sortgate/train/${item.kind}/targets.py
        - pipeline/sortgate/train/bert.py
        - pipeline/sortgate/train/encoder.py
        - pipeline/sortgate/train/export.py
        - pipeline/sortgate/train/int8.py
        - pipeline/sortgate/train/kinds.py
        - pipeline/sortgate/train/loop.py
        - pipeline/sortgate/train/objectives.py
        - pipeline/sortgate/train/ridge.py
        - pipeline/sortgate/train/settings.py
        - pipeline/sortgate/train/steps.py
      params:
        - tasks.${key}.inputs
        - tasks.${key}.graph
      outs:
        - data/${key}/graph

  calibrate:
    foreach: ${tasks}
    do:
      desc: Fit fusion weights, temperatures and guards on validation, and score the rows that certify.
      cmd: python -m stages.calibrate ${key}
      deps:
        - data/${key}/dataset
        - data/${key}/tokenizer
        - data/${key}/baseline
        - data/${key}/finetune
        - data/${key}/graph
        - stages/calibrate.py
        - pipeline/sortgate/certify/calibration.py
        - pipeline/sortgate/certify/outcomes.py
        - pipeline/sortgate/data/rows.py
        - pipeline/sortgate/runtime/${item.kind}
        - pipeline/sortgate/runtime/bundle.py
        - pipeline/sortgate/runtime/certificate.py
        - pipeline/sortgate/runtime/decision.py
        - pipeline/sortgate/runtime/encoder.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/runtime/index.py
        - pipeline/sortgate/runtime/model.py
        - pipeline/sortgate/schema/__init__.py
        - pipeline/sortgate/schema/classes.py
        - pipeline/sortgate/schema/field.py
        - pipeline/sortgate/schema/named.py
        - pipeline/sortgate/schema/spans.py
        - pipeline/sortgate/schema/specs.py
        - pipeline/sortgate/text.py
        - pipeline/sortgate/train/${item.kind}/calibrate.py
        - pipeline/sortgate/train/${item.kind}/settings.py
        - pipeline/sortgate/train/${item.kind}/targets.py
        - pipeline/sortgate/train/fields.py
        - pipeline/sortgate/train/ridge.py
        - pipeline/sortgate/train/steps.py
      params:
        - tasks.${key}.calibrate
      outs:
        - data/${key}/calibrate

  sweep:
    foreach: ${tasks}
    do:
      desc: Certify the thresholds, and trace risk against coverage.
      cmd: python -m stages.sweep ${key}
      deps:
        - data/${key}/calibrate
        - stages/sweep.py
        - pipeline/sortgate/certify/calibration.py
        - pipeline/sortgate/certify/intervals.py
        - pipeline/sortgate/certify/outcomes.py
        - pipeline/sortgate/certify/rare.py
        - pipeline/sortgate/certify/settings.py
        - pipeline/sortgate/certify/sweep.py
        - pipeline/sortgate/certify/walk.py
        - pipeline/sortgate/data/rows.py
        - pipeline/sortgate/runtime/${item.kind}
        - pipeline/sortgate/runtime/bundle.py
        - pipeline/sortgate/runtime/certificate.py
        - pipeline/sortgate/runtime/decision.py
        - pipeline/sortgate/runtime/encoder.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/runtime/index.py
        - pipeline/sortgate/runtime/model.py
        - pipeline/sortgate/schema/__init__.py
        - pipeline/sortgate/schema/classes.py
        - pipeline/sortgate/schema/field.py
        - pipeline/sortgate/schema/named.py
        - pipeline/sortgate/schema/spans.py
        - pipeline/sortgate/schema/specs.py
        - pipeline/sortgate/text.py
        - pipeline/sortgate/train/steps.py
      params:
        - tasks.${key}.sweep
      outs:
        - data/${key}/sweep

  export:
    foreach: ${tasks}
    do:
      desc: Check a trained graph against PyTorch, and pack what was certified into a bundle.
      cmd: python -m stages.export ${key}
      deps:
        - data/${key}/encoder
        - data/${key}/manifest.json
        - data/${key}/dataset
        - data/${key}/tokenizer
        - data/${key}/baseline
        - data/${key}/finetune
        - data/${key}/graph
        - data/${key}/calibrate
        - data/${key}/sweep
        - stages/export.py
        - pipeline/sortgate/certify/calibration.py
        - pipeline/sortgate/certify/evidence.py
        - pipeline/sortgate/certify/intervals.py
        - pipeline/sortgate/certify/outcomes.py
        - pipeline/sortgate/certify/rare.py
        - pipeline/sortgate/certify/settings.py
        - pipeline/sortgate/certify/sweep.py
        - pipeline/sortgate/certify/walk.py
        - pipeline/sortgate/data/duplicates.py
        - pipeline/sortgate/data/rows.py
        - pipeline/sortgate/data/settings.py
        - pipeline/sortgate/runtime/${item.kind}
        - pipeline/sortgate/runtime/bundle.py
        - pipeline/sortgate/runtime/certificate.py
        - pipeline/sortgate/runtime/decision.py
        - pipeline/sortgate/runtime/encoder.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/runtime/index.py
        - pipeline/sortgate/runtime/model.py
        - pipeline/sortgate/schema/__init__.py
        - pipeline/sortgate/schema/classes.py
        - pipeline/sortgate/schema/field.py
        - pipeline/sortgate/schema/named.py
        - pipeline/sortgate/schema/spans.py
        - pipeline/sortgate/schema/specs.py
        - pipeline/sortgate/text.py
        - pipeline/sortgate/train/${item.kind}/network.py
        - pipeline/sortgate/train/${item.kind}/settings.py
        - pipeline/sortgate/train/${item.kind}/targets.py
        - pipeline/sortgate/train/bert.py
        - pipeline/sortgate/train/encoder.py
        - pipeline/sortgate/train/export.py
        - pipeline/sortgate/train/kinds.py
        - pipeline/sortgate/train/loop.py
        - pipeline/sortgate/train/objectives.py
        - pipeline/sortgate/train/ridge.py
        - pipeline/sortgate/train/settings.py
        - pipeline/sortgate/train/steps.py
      params:
        - tasks.${key}.sweep
      outs:
        - data/${key}/bundle
        - data/${key}/parity.json

  report:
    foreach: ${tasks}
    do:
      desc: Predict the test split through the bundle, and write metrics, plots, a page and a model card.
      cmd: python -m stages.report ${key}
      deps:
        - data/${key}/sources
        - data/${key}/manifest.json
        - data/${key}/dataset
        - data/${key}/baseline
        - data/${key}/finetune
        - data/${key}/calibrate
        - data/${key}/sweep
        - data/${key}/bundle
        - data/${key}/parity.json
        - stages/report.py
        - pipeline/sortgate/certify/calibration.py
        - pipeline/sortgate/certify/intervals.py
        - pipeline/sortgate/certify/outcomes.py
        - pipeline/sortgate/certify/rare.py
        - pipeline/sortgate/certify/scorecard.py
        - pipeline/sortgate/certify/settings.py
        - pipeline/sortgate/certify/sweep.py
        - pipeline/sortgate/certify/walk.py
        - pipeline/sortgate/data/readers.py
        - pipeline/sortgate/data/rows.py
        - pipeline/sortgate/data/settings.py
        - pipeline/sortgate/examples
        - pipeline/sortgate/inputs
        - pipeline/sortgate/markdown.py
        - pipeline/sortgate/report
        - pipeline/sortgate/runtime/${item.kind}
        - pipeline/sortgate/runtime/bundle.py
        - pipeline/sortgate/runtime/certificate.py
        - pipeline/sortgate/runtime/decision.py
        - pipeline/sortgate/runtime/encoder.py
        - pipeline/sortgate/runtime/files.py
        - pipeline/sortgate/runtime/index.py
        - pipeline/sortgate/runtime/model.py
        - pipeline/sortgate/schema/__init__.py
        - pipeline/sortgate/schema/classes.py
        - pipeline/sortgate/schema/field.py
        - pipeline/sortgate/schema/named.py
        - pipeline/sortgate/schema/spans.py
        - pipeline/sortgate/schema/specs.py
        - pipeline/sortgate/text.py
        - pipeline/sortgate/train/${item.kind}/calibrate.py
        - pipeline/sortgate/train/${item.kind}/measures.py
        - pipeline/sortgate/train/${item.kind}/settings.py
        - pipeline/sortgate/train/${item.kind}/targets.py
        - pipeline/sortgate/train/fields.py
        - pipeline/sortgate/train/ridge.py
      params:
        - tasks.${key}.sources
        - tasks.${key}.dataset
        - tasks.${key}.report
      outs:
        - data/${key}/report
        - data/${key}/scorecard.parquet
        - metrics/gates/${key}.json:
            cache: false
      metrics:
        - metrics/${key}.json:
            cache: false
      plots:
        - plots/${key}/learning.csv:
            cache: false
            template: linear
            title: "${key}: validation accuracy by epoch, encoder alone"
            x: epoch
            y: accuracy
        - plots/${key}/reliability.csv:
            cache: false
            template: scatter
            title: "${key}: reliability on test"
            x: confidence
            y: accuracy
        - plots/${key}/risk_coverage.csv:
            cache: false
            template: linear
            title: "${key}: risk against coverage on the certification split"
            x: coverage
            y: risk
        - plots/${key}/confusion.json:
            cache: false
            template: confusion
            title: "${key}: confusion on test"
            x: predicted
            y: actual
