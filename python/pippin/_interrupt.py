"""Ctrl-C during a long call. Python runs signal handlers only on the main thread, and only outside C code, so that
thread hands the call to a helper and waits."""

import os
import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

_Result = TypeVar("_Result")
_POLL_SECONDS = 0.1  # A signal that lands on another thread does not wake a waiting one.
_Jobs = queue.SimpleQueue[Callable[[], None] | None]

_idle_helpers: list[_Jobs] = []
os.register_at_fork(after_in_child=_idle_helpers.clear)


class _Job(Generic[_Result]):
    result: _Result

    def __init__(self, work: Callable[[], _Result]) -> None:
        self.work = work
        self.error: BaseException | None = None
        self.finished = False
        self._running = threading.Lock()
        self._running.acquire()

    def __call__(self) -> None:
        try:
            self.result = self.work()
        except BaseException as error:
            self.error = error
        del self.work  # And with it the handles that it holds.
        self.finished = True
        self._running.release()

    def wait(self) -> None:
        while not self.finished:
            self._running.acquire(timeout=_POLL_SECONDS)


def _serve(jobs: _Jobs) -> None:
    while job := jobs.get():
        job()
        del job


def _take_helper() -> _Jobs:
    if _idle_helpers:
        return _idle_helpers.pop()
    jobs = _Jobs()
    threading.Thread(target=_serve, args=(jobs,), name="pippin", daemon=True).start()
    return jobs


def interruptible(work: Callable[[], _Result], stop: threading.Event | None = None) -> _Result:
    """Returns `work()`. When interrupted, it sets `stop` and waits for the work to notice and clean up. Work that has
    no `stop` finishes in the background instead, so it must hold its own references and locks."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    job, helper = _Job(work), _take_helper()
    helper.put(job)
    try:
        job.wait()
    except BaseException:
        helper.put(None)
        if stop:
            stop.set()
            job.wait()
        raise
    _idle_helpers.append(helper)
    if job.error is None:
        return job.result
    try:
        raise job.error
    finally:
        job.error = None  # Breaks a cycle through the traceback.


class Watcher:
    """Stands between a C progress callback, which cannot raise, and the caller's."""

    def __init__(self, progress: Callable[..., object] | None = None) -> None:
        self._progress = progress
        self._stop = threading.Event()
        self._error: BaseException | None = None

    def report(self, *arguments: object) -> bool:
        """Whether to go on."""
        if self._progress and not self._stop.is_set():
            try:
                self._progress(*arguments)
            except BaseException as error:
                self._error = error
                self._stop.set()
        return not self._stop.is_set()

    def run(self, work: Callable[[], _Result]) -> _Result:
        try:
            return interruptible(work, self._stop)
        finally:
            if self._error:
                raise self._error from None
