"""What people ask of an execution from outside: cancel it, or retry it."""
