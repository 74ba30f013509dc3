"""One thread with one connection, which polls for all the readers of a process that share it.

A reader asks for one page at a time, so nothing piles up behind a slow one. Readers at the same
place get the same page.
"""

import asyncio
import logging
import os
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from django.core.exceptions import ImproperlyConfigured

from durable_tasks.storage.postgres import db, dedicated
from durable_tasks.storage.streams import reading
from durable_tasks.storage.streams.reading import Page, Place

logger = logging.getLogger("durable_tasks")

# In seconds.
POLL_EVERY = 0.03
_LONGEST_BACK_OFF = 2.0
CLOSE_WHEN_IDLE_FOR = 1.0
_CONNECT_WITHIN = 10
# Every reader depends on this connection, so a server that has gone silent must be noticed.
_TCP_OPTIONS = {"keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 15_000}


class Question(NamedTuple):
    place: Place
    # It is answered at once, if only with an empty page. Others wait until there is news.
    is_urgent: bool


_Answer = Page | Exception
_Asker = asyncio.Future[_Answer] | queue.SimpleQueue[_Answer]


def ask(question: Question, patience: float | None) -> Page:
    """The next page, or an empty one after `patience` seconds."""
    answers: queue.SimpleQueue[_Answer] = queue.SimpleQueue()
    with _poller.asking(question, answers), suppress(queue.Empty):
        return _page(answers.get(timeout=patience))
    return Page()


async def aask(question: Question, patience: float | None) -> Page:
    answer: asyncio.Future[_Answer] = asyncio.get_running_loop().create_future()
    with _poller.asking(question, answer), suppress(TimeoutError):
        async with asyncio.timeout(patience):
            return _page(await answer)
    return Page()


def _page(answer: _Answer) -> Page:
    if isinstance(answer, Exception):
        raise answer
    return answer


class _Poller:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        # In the order of asking, so that a batch which is full serves each in turn.
        self._questions: dict[_Asker, Question] = {}
        self._hurry = threading.Event()
        self._is_running = False

    @contextmanager
    def asking(self, question: Question, asker: _Asker) -> Iterator[None]:
        with self._lock:
            if not self._is_running:
                threading.Thread(target=self._run, name="durable-streams", daemon=True).start()
                self._is_running = True
            self._questions[asker] = question
        if question.is_urgent and not self._hurry.is_set():
            self._hurry.set()
        try:
            yield
        finally:
            # Without the lock, since a garbage collection can end a reader on any thread.
            self._questions.pop(asker, None)

    def _run(self) -> None:
        failures, busy_at = 0, time.monotonic()
        while True:
            self._hurry.clear()
            with self._lock:
                questions = self._questions.copy()
                if not questions and time.monotonic() - busy_at > CLOSE_WHEN_IDLE_FOR:
                    self._is_running = False
                    break
            if questions:
                failures = 0 if self._poll(questions, failures) else failures + 1
                busy_at = time.monotonic()
            if failures:
                time.sleep(min(POLL_EVERY * 2 ** min(failures, 10), _LONGEST_BACK_OFF))
            else:
                self._hurry.wait(POLL_EVERY)
        _disconnect()

    def _poll(self, questions: dict[_Asker, Question], failures: int) -> bool:
        """False if the database is away. Readers then just have no news."""
        try:
            _connect()
            pages = reading.pages(list(dict.fromkeys(each.place for each in questions.values())))
        except Exception as error:
            _disconnect()
            if not db.is_transient(error) or isinstance(error, ImproperlyConfigured):
                self._answer(dict.fromkeys(questions, error))
            elif (failures + 1).bit_count() == 1:
                reason = " ".join(str(error).split())
                logger.warning("The readers of streams will try the database again: %s", reason)
            return False
        nothing = Page()
        self._answer(
            {
                asker: pages.get(place, nothing)
                for asker, (place, is_urgent) in questions.items()
                if is_urgent or place in pages
            }
        )
        return True

    def _answer(self, answers: dict[_Asker, _Answer]) -> None:
        by_loop: dict[asyncio.AbstractEventLoop, dict[asyncio.Future[_Answer], _Answer]]
        by_loop = defaultdict(dict)
        for asker, answer in answers.items():
            self._questions.pop(asker, None)
            if isinstance(asker, asyncio.Future):
                by_loop[asker.get_loop()][asker] = answer
            else:
                asker.put(answer)
        for loop, of_loop in by_loop.items():
            # One call wakes a thousand readers. The loop may have been closed.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(_settle, of_loop)


def _settle(answers: dict[asyncio.Future[_Answer], _Answer]) -> None:
    for future, answer in answers.items():
        if not future.done():
            future.set_result(answer)


def _connect() -> None:
    if db.connection().connection is None:
        wrapper = dedicated.dedicate(_CONNECT_WITHIN)
        wrapper.settings_dict["OPTIONS"] = _TCP_OPTIONS | wrapper.settings_dict["OPTIONS"]


def _disconnect() -> None:
    with suppress(Exception):
        db.connection().close()


_poller = _Poller()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_poller.reset)
