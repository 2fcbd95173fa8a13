"""Test a bundle's certificate on fresh labelled data, or renew it there. No torch, and no retraining."""
