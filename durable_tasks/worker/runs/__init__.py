"""The threads that run bodies, and the writer that commits for them."""
