"""Records on disk: a JSON Lines file per setting, with a line per seed."""

import codecs
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock

from attncore.errors import UserError
from attncore.files import book_root, store_dir, write_whole
from attncore.training.records import Record
from attncore.training.spec import Spec


class Store:
    """A folder to write records to, which by default also finds the published ones."""

    def __init__(self, root: Path | str | None = None, published: bool = True) -> None:
        self.root = Path(root).expanduser().absolute() if root else store_dir()
        if self.root.exists() and not self.root.is_dir():
            raise UserError(f"the store must be a folder, but {self.root} is a file")
        self._stores = [self, _at(published_dir())] if published else [self]
        self._files: dict[Path, tuple[tuple[int, int], dict[str, Record]]] = {}
        self._lines: dict[bytes, Record | None] = {}

    def get(self, spec: Spec) -> Record | None:
        for store in self._stores:
            if record := store._read(store.root / spec.file).get(spec.key):
                return record
        return None

    def __iter__(self) -> Iterator[Record]:
        return self.of("*")

    def of(self, dataset: str) -> Iterator[Record]:
        found: dict[str, Record] = {}
        for store in self._stores:
            for path in sorted(store.root.glob(f"{dataset}/[!.]*.jsonl")):
                found = store._read(path) | found
        return iter(
            sorted(found.values(), key=lambda record: (record.spec.group, record.spec.seed))
        )

    def add(self, record: Record) -> None:
        """Add a line in one step. Every line already there is kept, even a damaged one."""
        path = self.root / record.spec.file
        with self.lock(path.stem):
            if record.key in self._read(path):
                return
            old = path.read_bytes() if path.exists() else b""
            ending = b"" if not old or old.endswith(b"\n") else b"\n"
            write_whole(path, old + ending + record.to_line().encode() + b"\n")

    def lock(self, name: str) -> BaseFileLock:
        """A lock among this store's runners, which the system frees if its holder dies."""
        folder = self.root / ".locks"
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / name)

    def _read(self, path: Path) -> dict[str, Record]:
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return {}
        stamp = (status.st_mtime_ns, status.st_size)
        if path not in self._files or self._files[path][0] != stamp:
            lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
            parsed = [self._parse(line, path, n) for n, line in enumerate(lines, 1) if line.strip()]
            self._files[path] = stamp, {record.key: record for record in parsed if record}
        return self._files[path][1]

    def _parse(self, line: bytes, path: Path, number: int) -> Record | None:
        if line not in self._lines:
            try:
                self._lines[line] = Record.from_line(line)
            except ValueError as error:
                self._lines[line] = None
                warnings.warn(
                    f"{path}, line {number}, is a damaged or unreadable record ({error}). "
                    "The line is left as it is, and its run counts as missing.",
                    stacklevel=2,
                )
        return self._lines[line]


def published_dir() -> Path:
    return book_root() / "book" / "results"


def published() -> Store:
    """The book's own records, and nothing else."""
    return _at(published_dir())


@cache
def _at(root: Path) -> Store:
    """Shared by every store that finds the published records, so that each is parsed once."""
    return Store(root, published=False)
