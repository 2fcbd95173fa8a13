"""Calibration, certification and intervals: arrays in, numbers out."""
