"""What is stored and how: the codec, durations, names, errors, retries. No database."""
