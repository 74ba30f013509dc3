from hypothesis import HealthCheck, settings

# The same examples on every run and every machine, however busy it is.
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.too_slow],
)
