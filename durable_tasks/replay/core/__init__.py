"""The rules of replay: history in, commands out. No I/O, no threads and no clock."""
