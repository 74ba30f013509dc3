"""A second connection, on a thread of its own."""

from concurrent.futures import ThreadPoolExecutor

from django.db import connections, transaction


class OtherConnection:
    def __init__(self):
        self._thread = ThreadPoolExecutor(1)
        self._block = None

    def submit(self, fn, *args, **kwargs):
        """Start the call and return its future, for a call that is expected to block."""
        return self._thread.submit(fn, *args, **kwargs)

    def call(self, fn, *args, **kwargs):
        return self.submit(fn, *args, **kwargs).result(60)

    def begin(self):
        self._block = transaction.atomic()
        self.call(self._block.__enter__)

    def commit(self):
        self.call(self._block.__exit__, None, None, None)

    def roll_back(self):
        self.call(transaction.set_rollback, True)
        self.commit()

    def close(self):
        self.call(connections.close_all)
        self._thread.shutdown()
