"""What the engine's rows say, as plain data and words, for the admin and the command line.

Nothing here writes, knows HTML, or needs the project's classes. Every read is bounded, and a
result that may be incomplete says so. Text is as it was stored: whoever shows it escapes it.
"""
