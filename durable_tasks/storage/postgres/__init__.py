"""Talking to PostgreSQL: connections, transactions, statements, notifications and the clock."""
