"""A gate in front of an LLM: the router, its log, and learning from that log under one certificate."""
