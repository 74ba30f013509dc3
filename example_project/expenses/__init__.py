"""Expense approval: a decision, a question and a deadline race each other. See workflows.py."""
