"""Private PostgreSQL servers for tests, the demo and benchmarks."""

from scripts.postgres.account import Account, server_account
from scripts.postgres.binaries import Binaries, find_binaries
from scripts.postgres.cluster import Cluster
from scripts.postgres.databases import kept_database, scratch_database
from scripts.postgres.temporary import temporary_cluster

__all__ = [
    "Account",
    "Binaries",
    "Cluster",
    "find_binaries",
    "kept_database",
    "scratch_database",
    "server_account",
    "temporary_cluster",
]
