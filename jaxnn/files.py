"""Writing a file so that a crash or a full disk leaves the earlier one whole."""

import errno
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, content: bytes) -> None:
    with _draft(path) as (target, file):
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the new name on no data
        file.close()
        if target.exists():
            shutil.copymode(target, file.name)
        os.replace(file.name, target)


def check_writable(path: PathLike) -> None:
    """Raise the error that a write would, and change nothing."""
    with _draft(path) as (_, file):
        file.write(b"\0")


def remove_drafts(path: PathLike) -> None:
    """Clear away what killed processes left half written."""
    target = _resolve(path)
    for draft in target.parent.glob(_draft_name(glob.escape(target.name), "*")):
        draft.unlink(missing_ok=True)


def _resolve(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Expected the path of a file, not a {type(path).__name__}.")
    return Path(path).resolve()  # write through a symbolic link, not over it


def _draft_name(name: str, token: str) -> str:
    return f".{name}.{token}.partial"


@contextmanager
def _draft(path: PathLike) -> Iterator[tuple[Path, BinaryIO]]:
    """Open a new file beside `path`. It is gone afterwards, unless it was renamed."""
    target = _resolve(path)
    draft = target.with_name(_draft_name(target.name, secrets.token_hex(4)))
    try:
        if target.exists() and not target.is_file():
            raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a plain file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "The file is read-only")
        file = draft.open("xb")
        try:
            with file:
                yield target, file
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:  # name the user's file, not the draft
        reason = error.strerror or error
        raise OSError(error.errno, f"Cannot write ({reason})", os.fspath(path)) from error
