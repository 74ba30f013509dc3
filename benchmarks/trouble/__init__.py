"""One execution makes trouble on a real worker, while unrelated ones are timed beside it."""
