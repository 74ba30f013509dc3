from benchmarks.ours.settings import *  # noqa: F403

DEBUG = True
