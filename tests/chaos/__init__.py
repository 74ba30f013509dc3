"""A seeded run of real workers under faults, and a checker that reads what came of it."""
