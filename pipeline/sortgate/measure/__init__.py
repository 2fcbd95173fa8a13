"""Calibration, intervals, the scorecard, and one definition of each figure."""
