"""The fault points: where tests reach into the engine, to force what its public names cannot."""
