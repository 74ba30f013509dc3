"""Speed and memory, measured on real worker processes. `make bench` runs them."""
