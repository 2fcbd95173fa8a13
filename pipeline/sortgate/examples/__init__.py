"""All that knows about a particular corpus. `dataset.reader` in params.yaml names one of these."""
