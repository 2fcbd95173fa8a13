# Each arm is a name and the params that it changes. `sortgate arms` runs them all as DVC experiments, and
# `sortgate arms opening` runs one.

opening: # The encoder reads a long licence's first tokens, and not its most telling sentences.
  tasks.licenses.inputs.excerpts: false

encoder-alone: # Without the lexical model's vote. Nothing is trained again.
  tasks.licenses.calibrate.fuse: false

no-cascade: # The encoder reads every document. Nothing is trained again.
  tasks.licenses.calibrate.cascade_confidence: null

six-layers:
  tasks.licenses.encoder.layers: 6

pre-trained:
  tasks.addresses.pretrain.objective: mlm

continued-mlm: # One more epoch of masked words, on the licence texts, before fine-tuning.
  tasks.licenses.pretrain: {objective: mlm, epochs: 1, learning_rate: 0.0001, masking: {rate: 0.15}}
