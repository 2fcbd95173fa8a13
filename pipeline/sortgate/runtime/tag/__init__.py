"""Serving a tagger: labelled spans of a short string."""
