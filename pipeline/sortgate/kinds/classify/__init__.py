"""A document gets a type and, within the type, a subclass."""
