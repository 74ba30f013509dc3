"""`make demo`: the example project, played by a script against a real worker."""
