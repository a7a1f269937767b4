"""The disk cache. Entries appear whole or not at all; a damaged or unwritable cache only costs time."""

import contextlib
import functools
import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    if chosen := os.environ.get("DSLC_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "dslc"


def cache_key(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def files_key(beside: str, *names: str) -> str:
    """For dslc's own files that take part in compiling, so that a mended one does not meet what it made before."""
    return cache_key(*(Path(beside).parent.joinpath(name).read_text(encoding="utf-8") for name in names))


def write_whole(path: Path, content: bytes) -> None:
    """Replaces `path` in one step, so that no reader and no crash ever leaves a part of it."""
    partial = path.with_name(f".{path.name[:48]}.{os.urandom(8).hex()}")
    try:
        with partial.open("xb") as file:
            if path.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            file.write(content)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def recall(kind: str, key: str) -> bytes | None:
    try:
        entry = (cache_folder() / kind / key).read_bytes()
    except OSError:
        return None
    content = entry[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == entry[:_DIGEST_BYTES] else None


def keep(kind: str, key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = cache_folder() / kind
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / key, hashlib.sha256(content).digest() + content)


def cached(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """The entry under `key`, which `make` gives if it is missing or damaged."""
    content = recall(kind, key)
    if content is None:
        content = make()
        keep(kind, key, content)
    return content
