"""SQLite connections that threads share and that survive a fork."""

from __future__ import annotations

import logging
import os
import re
import sqlite3
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from llama_index_hybrid_rerank.errors import StoreError

T = TypeVar("T")

logger = logging.getLogger(__name__)

BUSY_SECONDS = 120
MAX_IDLE = 8
MAX_LOG_BYTES = 1 << 25
PAGE_CACHE_KIB = 16_384

# The drive of \\server\share or \\?\UNC\server\share, and not of \\?\C:\.
_NETWORK_DRIVE = re.compile(r"\\\\(?![?.]\\(?!UNC))", re.IGNORECASE)

# One lock for all pools, held only to hand a connection over, so that a fork can stop them all.
_handover = threading.Condition()
_pools: weakref.WeakSet[ConnectionPool] = weakref.WeakSet()
_forks_waiting = 0


def connect(path: Path, options: str = "mode=rw") -> sqlite3.Connection:
    """A connection with manual transactions, whose commits reach the disk before they return."""
    connection = sqlite3.connect(
        # Not `as_uri`, which makes a network path's server the URI's host: SQLite refuses that.
        f"file:{quote(os.fsencode(path), safe='')}?{options}",
        uri=True,
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute(f"PRAGMA cache_size = -{PAGE_CACHE_KIB}")
        connection.execute(f"PRAGMA journal_size_limit = {MAX_LOG_BYTES}")
    except BaseException:
        connection.close()
        raise
    return connection


def explain(path: Path, error: Exception) -> StoreError:
    """A failure of SQLite or of the file system, in words that say what to do."""
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or isinstance(error, DamageError):
        return StoreError(
            f"{path} is damaged or is not a BM25 store ({error}). It was left as it is: restore "
            "it from a backup, or delete it and add the nodes again."
        )
    if name.startswith("SQLITE_BUSY"):
        return StoreError(f"Another process kept {path} locked for over {BUSY_SECONDS} s.")
    return StoreError(
        f"Could not use the BM25 store at {path}: {error}. Check the free space and the "
        "permissions of its folder."
    )


class DamageError(sqlite3.DatabaseError):
    """The file is not what we wrote, although SQLite could read it."""


class ConnectionPool:
    """Lends connections to one file.

    SQLite's record of its file locks must not cross a fork: the child would believe that it held
    the parent's locks, and could lose commits. So a fork waits until the pool is idle and empties
    it, and both processes connect again.

    A `frozen` pool reads a file that never changes. It needs no locks, and keeps one connection
    for life, which goes on reading the same file after the path is replaced or deleted.
    """

    def __init__(self, path: Path, *, frozen: bool = False, read_only: bool = False) -> None:
        self.path = path
        self._frozen = frozen
        self._options = "immutable=1&mode=ro" if frozen else "mode=ro" if read_only else "mode=rw"
        self._idle: list[sqlite3.Connection] = []
        self._borrowers: list[int] = []
        self._closed = False
        if not frozen and not read_only and _NETWORK_DRIVE.match(path.drive):
            logger.warning(
                "%s is on a network share. Open it from one machine only: SQLite's write-ahead log "
                "needs shared memory, and a second machine can damage the file.",
                path,
            )
        weakref.finalize(self, _close_all, self._idle)
        with _handover:
            _pools.add(self)

    def use(self, action: Callable[[sqlite3.Connection], T]) -> T:
        """Lend `action` a connection, and roll back any transaction that it leaves open."""
        connection = self._borrow()
        try:
            if connection is None:
                connection = connect(self.path, self._options)
            return action(connection)
        except sqlite3.Error as error:
            raise explain(self.path, error) from error
        finally:
            self._give_back(connection)

    def close(self) -> None:
        with _handover:
            self._closed = True
            _close_all(self._idle)

    def _borrow(self) -> sqlite3.Connection | None:
        with _handover:
            while (self._frozen and self._borrowers) or (_forks_waiting and not _is_borrowing()):
                _handover.wait()
            if self._closed:
                raise StoreError(f"The BM25 store at {self.path} is closed.")
            self._borrowers.append(threading.get_ident())
            return self._idle.pop() if self._idle else None

    def _give_back(self, connection: sqlite3.Connection | None) -> None:
        try:
            if connection is not None and connection.in_transaction:
                with suppress(sqlite3.Error):  # closing it, below, rolls back as well
                    connection.rollback()
        finally:
            with _handover:
                self._borrowers.remove(threading.get_ident())
                _handover.notify_all()
                if connection is not None:
                    if self._closed or connection.in_transaction or len(self._idle) >= MAX_IDLE:
                        connection.close()
                    else:
                        self._idle.append(connection)


def _close_all(connections: list[sqlite3.Connection]) -> None:
    while connections:
        connections.pop().close()


def _is_borrowing() -> bool:
    return any(threading.get_ident() in pool._borrowers for pool in _pools)


def _before_fork() -> None:
    global _forks_waiting
    _handover.acquire()
    _forks_waiting += 1
    this_thread = {threading.get_ident()}
    _handover.wait_for(lambda: all(this_thread.issuperset(pool._borrowers) for pool in _pools))
    for pool in _pools:
        if not pool._frozen:
            _close_all(pool._idle)


def _after_fork_in_parent() -> None:
    global _forks_waiting
    _forks_waiting -= 1
    _handover.notify_all()
    _handover.release()


def _after_fork_in_child() -> None:
    global _forks_waiting, _handover
    _forks_waiting, _handover = 0, threading.Condition()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
