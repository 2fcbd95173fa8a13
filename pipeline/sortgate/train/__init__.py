"""Encoders, one training loop, the objectives that plug into it, and where they run."""
