"""What a gate would have saved: past answers, fed in their order to the real router, log and pipeline."""
