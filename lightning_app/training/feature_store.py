"""A frozen network's output for each image, kept across data sets and across changes to them."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from datamodules.storage import get_cache_directory

MAX_STORE_BYTES = 8 * 10**9


class FeatureStore:
    """A table from keys to bytes. Without a `connection`, it holds nothing.

    It is only a cache, so a failure to read or write it is not an error.
    """

    def __init__(self, connection: sqlite3.Connection | None) -> None:
        self._connection = connection

    def read(self, key: str) -> bytes | None:
        """Return the value of `key`, or None."""
        if self._connection:
            with suppress(sqlite3.Error):
                for (value,) in self._connection.execute(
                    "SELECT value FROM t WHERE key = ?", [key]
                ):
                    return bytes(value)
        return None

    def write(self, values: dict[str, bytes]) -> None:
        """Store all of `values`, or none."""
        if self._connection:
            with suppress(sqlite3.Error), self._connection:
                self._connection.executemany("REPLACE INTO t VALUES (?, ?)", values.items())


@contextmanager
def open_feature_store() -> Iterator[FeatureStore]:
    """Open the store, and empty it if it is full or damaged. The caller must hold a lock."""
    file = get_cache_directory() / "features.sqlite"
    if file.exists() and file.stat().st_size > MAX_STORE_BYTES:
        file.unlink()
    with closing(sqlite3.connect(file)) as connection:
        try:
            connection.execute("CREATE TABLE IF NOT EXISTS t (key TEXT PRIMARY KEY, value BLOB)")
        except sqlite3.Error:
            file.unlink(missing_ok=True)
            yield FeatureStore(None)
        else:
            yield FeatureStore(connection)
