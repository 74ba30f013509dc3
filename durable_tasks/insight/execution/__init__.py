"""One execution in detail: its history, its races, and why it is where it is."""
