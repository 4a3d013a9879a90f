"""Where attncore keeps files, and how it writes them."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from attncore.errors import UserError

_WRITTEN = ".attncore.json"  # in a folder of outputs: the checksum of each file that we wrote


def folder_from_environment(name: str) -> Path | None:
    value = os.environ.get(name, "").strip()
    return Path(value).expanduser().absolute() if value else None


def cache_dir() -> Path:
    """Downloads, processed data, weights and checkpoints: all of it can be made again."""
    return folder_from_environment("ATTNCORE_CACHE") or platformdirs.user_cache_path("attncore")


def store_dir() -> Path:
    """The reader's own run records."""
    default = platformdirs.user_data_path("attncore") / "results"
    return folder_from_environment("ATTNCORE_STORE") or default


def book_root() -> Path:
    """The folder with ``_config.yml`` and ``book/``: inside a wheel's package, or a checkout."""
    package = Path(__file__).resolve().parent
    return package / "_site" if (package / "_site").is_dir() else package.parent


def check_output(*folders: Path) -> None:
    """Refuse, before any work, a folder that cannot be written or that holds the book itself."""
    for folder in folders:
        if folder.resolve().is_relative_to(book_root() / "book"):
            raise UserError(f"{folder} is inside the published book; choose another folder")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise UserError(f"cannot write to the folder {folder}: {error.strerror}") from error


def check_unclaimed(out: Path, names: Iterable[str]) -> dict[str, str | None]:
    """Refuse to replace a file unless we wrote it as it is, or it is in the scratch ``_build``."""
    written = json.loads((out / _WRITTEN).read_bytes()) if (out / _WRITTEN).exists() else {}
    scratch = out.resolve().is_relative_to(Path("_build").resolve())
    for name in names:
        if not scratch and (out / name).exists() and written.get(name) != checksum(out / name):
            raise UserError(f"{out / name} would be replaced; move it, or choose another --out")
    return written


def deliver(made: Path, out: Path) -> list[Path]:
    """Copy a folder's files into ``out``, unless that would lose one that someone else wrote."""
    found = (each.relative_to(made).as_posix() for each in made.rglob("*") if each.is_file())
    sums = {name: checksum(made / name) for name in sorted(found) if "/." not in f"/{name}"}
    changed = [name for name in sums if checksum(out / name) != sums[name]]
    written = check_unclaimed(out, changed) | sums
    for name in changed:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(made / name, out / name)
    write_whole(out / _WRITTEN, json.dumps(written))
    return [out / name for name in sums]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder, in which to make what is then delivered."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def checksum(path: Path | str) -> str | None:
    """A file's SHA-256, or ``None`` if there is no such file."""
    if not Path(path).is_file():
        return None
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_whole(path: Path, content: bytes | str) -> Path:
    """Replace the file in one step, once all of it is on the disk. Text is written as UTF-8."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        with scratch.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        return scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
