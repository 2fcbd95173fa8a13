"""The log: every request, the gate's versions, people's labels, and running totals, in SQLite or PostgreSQL."""
