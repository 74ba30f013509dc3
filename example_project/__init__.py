"""A small site built on durable_tasks. Each app in it is one self-contained example."""
