# Does pre-training make the address tagger less confidently wrong? `sortgate study studies/pretraining.yaml`
# The format: docs/training.md. The results: pretraining.json, which is of the commit that recorded it.

task: addresses

params: # For every arm. The steps are capped, so that the study takes about two hours on two cores.
  pretrain: {max_steps: 500, learning_rate: 0.002, masking: {rate: 0.4}}
  finetune: {epochs: 3, synthetic_per_epoch: 8000, label_smoothing: 0}
  graph: {try_int8: false}
  calibrate: {fuse: false} # The neural tagger alone.

learning_rates: [0.0007, 0.002, 0.005]

stage_a:
  seeds: [1, 2, 3]
  arms:
    scratch: {control: true, params: {pretrain.objective: none}}
    scratch-long: {control: true, equal_compute: true, params: {pretrain.objective: none}}
    mlm: {params: {pretrain.objective: mlm}}
    mlm-aux: {params: {pretrain.objective: mlm, finetune.mlm_weight: 0.1}}

stage_b:
  seeds: [1]
  arms:
    electra: {params: {pretrain.objective: rtd, pretrain.masking.rate: 0.15}}
    span: {params: {pretrain.objective: mlm, pretrain.masking.mean_span_words: 3}}
    causal-mlm: {params: {pretrain.objective: clm_mlm}}

measures:
  - token_confident_wrong_uncalibrated
  - token_confident_wrong
  - ece_uncalibrated
  - ece
  - accuracy
  - accuracy_no_commas
  - resolver_acc1
  - resolver_acc1_no_zip
  - harness_pass_rate
  - coverage

rule:
  any_gain:
    token_confident_wrong_uncalibrated: {needs: interval, worth: 0.05}
    resolver_acc1_no_zip: {needs: size, worth: 0.015}
  no_regression: [resolver_acc1, resolver_acc1_no_zip, harness_pass_rate]
