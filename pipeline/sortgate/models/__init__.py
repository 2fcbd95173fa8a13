"""Encoders, tokenizers and the layers on top of them."""
