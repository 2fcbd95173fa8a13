"""Train a classifier, which gives a document a type and, within the type, a subclass."""
