"""One run of one execution.

The body makes calls on its `Context`. The `core` matches each with the history, and turns one
that has no outcome into a command. A `Driver` carries the commands out, or has a scheduler do so
`side` by side. An async body's `coroutines` make the same calls.
"""
