"""This project under the benchmarks: a Django project, its tasks and its workloads."""
