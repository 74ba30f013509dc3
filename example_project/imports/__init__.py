"""A bulk import: a CSV of delivered stock, booked by many children. See workflows.py."""
