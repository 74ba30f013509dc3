"""What workers do by the clock: timers, schedules, pruning, deploys and taking over."""
