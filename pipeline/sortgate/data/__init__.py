"""From pinned sources to four audited splits."""
