"""A small model and a gate: answer with a certified error rate, or hand over to the LLM."""
