"""A run's transactions: its claim, its history, and the commit of its commands."""
