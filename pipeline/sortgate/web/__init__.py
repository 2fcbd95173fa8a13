"""A gate over HTTP. Nothing here logs, or repeats in an error, the text of a request."""
