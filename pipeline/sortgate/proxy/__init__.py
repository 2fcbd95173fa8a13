"""Relay a program's LLM calls, find the small questions that it keeps asking, and learn to answer them."""
