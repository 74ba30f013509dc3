"""Every transaction of the engine, a file per concern.

Statements take a whole batch as one JSON parameter, so their text never varies and their cost
in Python barely grows with the batch.
"""
