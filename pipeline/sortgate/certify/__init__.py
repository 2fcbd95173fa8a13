"""The walk that certifies thresholds, and the tests and renewals of a certificate on fresh rows."""
