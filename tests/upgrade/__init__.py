"""The first release's real code, and today's, on one database."""
