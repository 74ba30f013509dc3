"""Running several worker processes, and replacing one that dies or whose code has changed."""
