"""A short string gets labelled spans."""
