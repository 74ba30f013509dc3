"""Expense approval: questions, reminders, escalation and one payment. See workflows.py."""
