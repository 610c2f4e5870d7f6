"""Transactions on an engine: ours or the caller's, after a fork and after a restart."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, exc, make_url

from llama_index_hybrid_rerank.errors import ConfigurationError, MissingExtraError, StoreError
from llama_index_hybrid_rerank.stores.remote.server import ServerUnavailableError
from llama_index_hybrid_rerank.support.forks import in_each_child

T = TypeVar("T")

_DRIVER = "postgresql+psycopg2"
# The URL's own values come first. Keep-alives notice a host that vanishes during a statement.
_CONNECTION_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_MAX_CONNECTIONS_KEPT, _MAX_CONNECTIONS = 5, 15
# libpq gives no code for a failure to connect. These are the ones that waiting does not mend.
_TURNED_AWAY = ("authentication failed", "password supplied", "does not exist", "pg_hba.conf")

# Each statement is written for one plan, by index, so that none depends on ANALYZE having run.
# All of it is local to the transaction, which suits a pooler that shares sessions.
_PLANS = """
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL work_mem = '32MB';
"""


class _Mode(NamedTuple):
    isolation: str
    opening: str


_READING = _Mode("REPEATABLE READ", _PLANS)
# Once a writer has the lock it must see what the last one did, and if it freezes it must lose it.
_WRITING = _Mode(
    "READ COMMITTED", f"SET LOCAL idle_in_transaction_session_timeout = '2min'; {_PLANS}"
)


class Transaction:
    def __init__(self, connection: Connection, opening: str) -> None:
        self._connection = connection
        self._opening = opening  # sent with the first statement, to save a round trip

    def run(self, statement: str, /, **values: Any) -> list[Any]:
        """The rows of a statement whose values are written `%(name)s`."""
        opening, self._opening = self._opening, ""
        result = self._connection.exec_driver_sql(opening + statement, values)
        return list(result.all()) if result.returns_rows else []


class Database:
    """Work is run again if its connection turns out dead, so it must bear being repeated."""

    def __init__(self, url_or_engine: str | URL | Engine, name: str) -> None:
        self._name = name
        self._owned = not isinstance(url_or_engine, Engine)
        self._engine = _engine_for(url_or_engine)
        # The pooled connections are the parent's.
        in_each_child(self._engine, lambda engine: engine.dispose(close=False))

    def read(self, work: Callable[[Transaction], T]) -> T:
        """All of the work sees one snapshot."""
        return self._run(work, _READING)

    def write(self, work: Callable[[Transaction], T]) -> T:
        """All of the work is stored, or none."""
        return self._run(work, _WRITING)

    def close(self) -> None:
        if self._owned:
            self._engine.dispose()

    def _run(self, work: Callable[[Transaction], T], mode: _Mode) -> T:
        try:
            try:
                with self._transaction(mode) as transaction:
                    return work(transaction)
            except exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise
            with self._transaction(mode) as transaction:  # the pool has dropped its old ones
                return work(transaction)
        except exc.DBAPIError as error:
            # Not from SQLAlchemy's error, which quotes the statement's values.
            raise self._translated(error) from error.orig
        except exc.TimeoutError as error:
            raise ServerUnavailableError(f"{self._name} did not answer: {error}") from error

    @contextmanager
    def _transaction(self, mode: _Mode) -> Iterator[Transaction]:
        with self._engine.connect() as connection:
            driver: Any = connection.connection.dbapi_connection
            driver.commit()  # an engine's hook on connecting may have left a transaction open
            # On the driver, this only changes its BEGIN. SQLAlchemy's way to undo it sends a SET.
            autocommit, isolation = driver.autocommit, driver.isolation_level
            driver.autocommit, driver.isolation_level = False, mode.isolation
            try:
                with connection.begin():
                    yield Transaction(connection, mode.opening)
            finally:
                if not driver.closed:
                    driver.isolation_level, driver.autocommit = isolation, autocommit

    def _translated(self, error: exc.DBAPIError) -> StoreError:
        reason = " ".join(str(error.orig).partition("\nLINE ")[0].split())
        if error.connection_invalidated or (
            isinstance(error, exc.OperationalError)
            and getattr(error.orig, "pgcode", None) is None
            and not any(sign in reason for sign in _TURNED_AWAY)
        ):
            return ServerUnavailableError(f"{self._name} did not answer: {reason}")
        return StoreError(f"{self._name} failed: {reason}")


def _engine_for(given: object) -> Engine:
    """No message quotes what was given, since it may hold a password."""
    if isinstance(given, Engine):
        _check_driver(f"{given.dialect.name}+{given.dialect.driver}")
        return given
    if not isinstance(given, str | URL):
        raise ConfigurationError(
            "url_or_engine must be a PostgreSQL URL or a synchronous SQLAlchemy Engine, not "
            f"{type(given).__name__}; it serves the async methods too"
        )
    url = _parsed(given)
    if url.drivername not in ("postgresql", "postgres"):
        _check_driver(url.drivername)
    try:
        return create_engine(
            url.set(drivername=_DRIVER, query={**_CONNECTION_DEFAULTS, **url.query}),
            pool_size=_MAX_CONNECTIONS_KEPT,
            max_overflow=_MAX_CONNECTIONS - _MAX_CONNECTIONS_KEPT,
            use_native_hstore=False,
        )
    except ImportError as error:  # SQLAlchemy comes with LlamaIndex, and its driver does not
        raise MissingExtraError(
            f'{error}. Install it with: pip install "llama-index-hybrid-rerank[postgres]"'
        ) from error


def _parsed(given: str | URL) -> URL:
    try:
        url = make_url(given)
    except (exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):  # the end of a password would pass for the host
        raise ConfigurationError(
            "url_or_engine is not a URL such as postgresql://user:password@host:5432/database. "
            "In a password, write '@' as %40."
        )
    return url


def _check_driver(driver: str) -> None:
    if driver != _DRIVER:
        raise ConfigurationError(
            f"url_or_engine must use {_DRIVER}, not {driver}: pass a URL that starts with "
            "postgresql://. That synchronous driver serves the async methods too."
        )
