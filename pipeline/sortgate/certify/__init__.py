"""Certify a gate's thresholds, test a certificate on fresh rows, and define each reported figure."""
