"""Measurements that are too slow, or too noisy, for the tests. Run one as `python -m benchmarks.NAME`."""
