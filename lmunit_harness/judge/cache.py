"""Label distributions on disk, by a hash of everything that decides them."""

import json
import mmap
import re
import sqlite3
import uuid
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from lmunit_harness.errors import LMUnitError, tell
from lmunit_harness.storage import check_format

FORMAT = 1
Row = tuple[str, str, str]  # key, probabilities as JSON, checksum

# SQLite stores a row's texts end to end, so rows can be found in a file whose structure is lost.
_STORED_ROW = re.compile(rb"([0-9a-f]{64})(\{[ -~]{1,4000}?\})([0-9a-f]{8})")


@dataclass(frozen=True)
class Cache:
    """Without a path it keeps nothing. It uses SQLite's rollback journal, since WAL fails on NFS.

    Each call opens the file afresh, because another process may have repaired or removed it.
    """

    path: Path | None

    def get(self, keys: Iterable[str]) -> dict[str, dict[str, float]]:
        """Needs no write access. A row that has changed on disk counts as absent."""
        query, wanted = "SELECT * FROM verdicts WHERE key IN (SELECT value FROM json_each(?))", json.dumps(list(keys))
        rows = self._use(lambda db: db.execute(query, (wanted,)).fetchall()) or []
        return {row[0]: json.loads(row[1]) for row in rows if _is_intact(row)}

    def put(self, distributions: Mapping[str, Mapping[str, float]]) -> None:
        if rows := [_row(key, json.dumps(probabilities)) for key, probabilities in distributions.items()]:
            self._use(lambda db: _insert(db, rows))

    def check_writable(self) -> None:
        self._use(lambda db: db.execute(f"PRAGMA user_version = {FORMAT}"))

    def _use[Result](self, work: Callable[[sqlite3.Connection], Result]) -> Result | None:
        if not (path := self.path):
            return None
        try:
            try:
                return _in_file(path, work)
            except sqlite3.DatabaseError as error:
                if _is_damage(error) and not _repair(path):
                    raise
                return _in_file(path, work)  # after a repair, or another process's replacing the file
        except (sqlite3.Error, OSError) as error:
            raise LMUnitError(
                f"Cannot use the verdict cache {path}: {error}. Put that right, or set LMUNIT_CACHE to another file."
            ) from None


def _in_file[Result](path: Path, work: Callable[[sqlite3.Connection], Result]) -> Result:
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path, timeout=120)) as db, db:
        db.text_factory = lambda stored: stored.decode("latin-1")  # all is ASCII, until it is damaged
        version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        ).fetchone()
        if version or tables:
            check_format(path, version or None, FORMAT)
        else:
            db.executescript(
                "BEGIN IMMEDIATE;"
                "CREATE TABLE IF NOT EXISTS verdicts (key TEXT PRIMARY KEY, probabilities TEXT, checksum TEXT);"
                f"PRAGMA user_version = {FORMAT}; COMMIT;"
            )
        return work(db)


def _insert(db: sqlite3.Connection, rows: Sequence[Row]) -> None:
    db.executemany("INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?)", rows)


def _row(key: str, probabilities: str) -> Row:
    return key, probabilities, f"{zlib.crc32(f'{key}{probabilities}'.encode()):08x}"


def _is_intact(row: Row) -> bool:
    return row == _row(row[0], row[1])


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _repair(path: Path) -> bool:
    """Moves every intact row into a new file. One with no sign of being a cache is left alone."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = ((key.decode(), text.decode(), check.decode()) for key, text, check in _STORED_ROW.findall(content))
        rows = list({row[0]: row for row in found if _is_intact(row)}.values())
        if not rows and content.find(b"CREATE TABLE verdicts (key TEXT") < 0:
            return False
    fresh, kept = (path.with_name(f"{path.name}.{uuid.uuid4().hex[:6]}.{kind}") for kind in ("partial", "damaged"))
    try:
        _in_file(fresh, lambda db: _insert(db, rows))
        path.replace(kept)
        fresh.replace(path)
    finally:
        fresh.unlink(missing_ok=True)
    tell(f"the verdict cache was damaged: {len(rows)} verdicts are rescued, and the old file is {kept}")
    return True
