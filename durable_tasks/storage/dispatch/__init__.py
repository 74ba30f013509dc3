"""Taking events from the outbox to their subscriptions. It stores and wakes, and never picks."""
