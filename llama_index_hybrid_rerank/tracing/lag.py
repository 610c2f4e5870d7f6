"""How far behind its vector store each BM25 is that refreshes by itself."""

from time import monotonic
from weakref import WeakKeyDictionary

_current_as_of: WeakKeyDictionary[object, float] = WeakKeyDictionary()


def report_current(refresher: object, moment: float) -> None:
    """BM25 has all that was written before `moment`, on the monotonic clock."""
    _current_as_of[refresher] = moment


def withdraw(refresher: object) -> None:
    _current_as_of.pop(refresher, None)


def longest_lag() -> float | None:
    """In seconds, over the whole process. None if nothing refreshes."""
    moments = (_current_as_of.get(each) for ref in _current_as_of.keyrefs() if (each := ref()))
    oldest = min((moment for moment in moments if moment is not None), default=None)
    return None if oldest is None else monotonic() - oldest
