"""The workloads on the working tree and on another revision, in turns."""
