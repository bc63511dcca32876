"""Results that depend on their key alone, kept between runs."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs

SOURCE_SUFFIXES = (".py", ".j2", ".c", ".h", ".ld", ".flac")


def cache_root() -> Path:
    return Path(os.environ.get("STAPES_CACHE") or platformdirs.user_cache_dir("stapes")).absolute()


def cached_folder(kind: str, key: Iterable[bytes | str], fill: Callable[[Path], object]) -> Path:
    """The folder that `fill` writes for `key`. It appears whole or not at all, so runs can share the cache."""
    digest = hashlib.sha256()
    for part in key:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    folder = cache_root() / kind / digest.hexdigest()[:32]
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            fill(draft)
            try:
                draft.rename(folder)
            except OSError:
                # Another run finished the same work first.
                if not folder.is_dir():
                    raise
    return folder


@functools.cache
def source_digest(*folders: str) -> bytes:
    """Identifies the code in these folders of Stapes, so that no result outlives the code that made it."""
    package = Path(__file__).parent.parent
    sources = sorted(
        path for folder in folders for path in (package / folder).rglob("*") if path.suffix in SOURCE_SUFFIXES
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()
