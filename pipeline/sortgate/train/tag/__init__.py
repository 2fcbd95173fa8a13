"""Train a tagger, which gives a short string labelled spans."""
