"""One worker process at its default settings, on the database in DATABASE_URL."""

import os
from statistics import median

import django
from django.core.management import call_command

ROUNDS = 3


def main() -> None:
    os.environ["BENCH_DATABASE_URL"] = os.environ["DATABASE_URL"]
    os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.ours.settings"
    django.setup()
    call_command("migrate", verbosity=0)
    from benchmarks.ours import stage, workloads

    for workload in (workloads.no_ops, workloads.steps, workloads.wake_ups):
        rates = []
        for _ in range(ROUNDS):
            stage.empty_tables()
            rates.append(workload())
        print(
            f"{workload.__name__}: {median(rates):,.0f}/s ({min(rates):,.0f} to {max(rates):,.0f})"
        )
    for count in (1_000, 10_000):
        stage.empty_tables()
        seconds, runs = workloads.fan_out(count)
        print(f"ctx.map over {count:,}: {seconds:.2f} s, the parent's body ran {runs} times")


if __name__ == "__main__":
    main()
