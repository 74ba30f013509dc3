import logging
import threading


class Stuck(logging.Handler):
    """As one that sends mail to a server which does not answer."""

    def handle(self, record):
        print("the handler is stuck", flush=True)
        threading.Event().wait()
