"""From a checkpoint to a certified bundle."""
