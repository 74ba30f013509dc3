"""Event classes, filters, and matching one against the other. No database."""
