"""What replay and storage say to each other: commands, records and branches. It does no I/O."""
