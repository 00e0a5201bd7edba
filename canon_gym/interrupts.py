"""Ctrl-C, around libraries that would swallow it or be left broken by it."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_RETRY_SECONDS = 0.01


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def never_lost() -> Iterator[None]:
    """Python drops an exception in a finalizer, and h5py runs thousands of those. Send a dropped Ctrl-C again."""
    if not _in_main_thread():
        yield
        return
    previous, timers = sys.unraisablehook, []
    pending = threading.Event()

    def resend() -> None:
        pending.clear()
        _thread.interrupt_main()

    def hook(unraisable: Any) -> None:
        if not issubclass(unraisable.exc_type, KeyboardInterrupt):
            previous(unraisable)
            return
        pending.set()
        timers.append(threading.Timer(_RETRY_SECONDS, resend))  # Raised from here, it would be dropped too.
        timers[-1].start()

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous
        for timer in timers:
            timer.cancel()
    if pending.is_set():
        raise KeyboardInterrupt


@contextmanager
def deferred() -> Iterator[None]:
    """Hold Ctrl-C back until a short block ends."""
    if not _in_main_thread() or not callable(handler := signal.getsignal(signal.SIGINT)):
        yield
        return
    received = []
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])
