"""One run of one execution: the body, its `Context`, and the history that it replays."""
