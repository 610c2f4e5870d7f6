"""A bounded cache that forgets what was used longest ago."""

from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import Generic, TypeVar

Value = TypeVar("Value")


class LRUCache(Generic[Value]):
    """Holds at most `size` values. Unlike `lru_cache`, it serves batches and async callers.

    Threads can share it, and so can a forked child: it holds no lock, and with keys made of
    built-in types each operation on its dict is atomic.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._values: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable) -> Value | None:
        with suppress(KeyError):
            self._values.move_to_end(key)
        return self._values.get(key)

    def put(self, key: Hashable, value: Value) -> None:
        self._values[key] = value
        with suppress(KeyError):  # another thread evicted it first
            self._values.move_to_end(key)
            while len(self._values) > self.size:
                self._values.popitem(last=False)

    def __reduce__(self) -> tuple[type["LRUCache[Value]"], tuple[int]]:
        """A copy starts empty, so that a pickle carries nobody's questions."""
        return type(self), (self.size,)
