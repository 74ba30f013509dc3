"""An async body. It runs on an event loop of its own, to which only recorded outcomes happen."""
