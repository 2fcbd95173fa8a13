"""A pre-registered study of pre-training. One file holds the arms, seeds, measures and rule."""
