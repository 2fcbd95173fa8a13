"""A gate in front of an LLM: the router, its log, the account, and learning from that log."""
