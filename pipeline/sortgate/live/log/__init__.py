"""The log: requests, versions, people's labels and running totals, in SQLite or PostgreSQL."""
