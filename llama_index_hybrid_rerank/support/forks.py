"""State that a forked child must not inherit as it is: it has none of its parent's threads."""

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

_after_a_fork: weakref.WeakKeyDictionary[Any, Callable[[Any], object]] = weakref.WeakKeyDictionary()


class CopyableLock:
    """A reentrant lock. In a pickle, a deep copy or a forked child, no other thread holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        in_each_child(self, CopyableLock._free)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_exception: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type["CopyableLock"], tuple[()]]:
        return type(self), ()

    def _free(self) -> None:
        if self._lock.acquire(blocking=False):  # nobody held it, or the thread that forked
            self._lock.release()
        else:
            self._lock = threading.RLock()


def in_each_child(owner: T, action: Callable[[T], object]) -> None:
    """Call `action(owner)` in each forked child, for as long as `owner` lives."""
    _after_a_fork[owner] = action


def _after_fork() -> None:
    for owner, action in list(_after_a_fork.items()):
        action(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


if not TYPE_CHECKING and sys.version_info < (3, 12):

    class cached_property(functools.cached_property):  # noqa: N801
        """Without Python 3.11's one lock for all instances, which a child can inherit held."""

        def __init__(self, func: Callable[[Any], Any]) -> None:
            super().__init__(func)
            self.lock = contextlib.nullcontext()

else:
    cached_property = functools.cached_property
