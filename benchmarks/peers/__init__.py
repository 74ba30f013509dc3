"""The other systems. Each module is its client and, run as a program, its worker."""
