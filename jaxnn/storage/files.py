"""Replacing a file so that a crash or a full disk leaves the earlier one whole."""

import errno
import glob
import hashlib
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_TOKEN_DIGITS = 8


def write_atomically(path: PathLike, *parts: bytes | memoryview) -> None:
    """Write bytes, or contiguous arrays, end to end."""
    with _draft(path) as (target, file):
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the new name on no data
        file.close()
        os.replace(file.name, target)
    with suppress(OSError):  # Windows, and some mounts, cannot sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # or a power cut could undo the rename
        finally:
            os.close(folder)


def check_writable(path: PathLike) -> None:
    """Raise the error that a write would, and change nothing."""
    with _draft(path) as (_, file):
        file.write(b"\0")


def remove_drafts(path: PathLike) -> None:
    """Clear away what killed processes left half written."""
    stem = _beside(_resolve(path), "")
    token = "[0-9a-f]" * _TOKEN_DIGITS  # "*" would take the drafts of "lr0.1" for those of "lr0"
    for draft in stem.parent.glob(f"{glob.escape(stem.name)}{token}.partial"):
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Keep other threads and processes from locking `path`. A killed one's lock lapses."""
    import filelock  # slow to import, and only checkpoints need it

    target = _resolve(path)
    lock: filelock.BaseFileLock = filelock.FileLock(_beside(target, "lock"), blocking=False)
    with _naming(path):
        target.parent.stat()  # filelock would make a missing folder
        try:
            try:
                lock.acquire()
            except OSError as error:
                if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                # The mount has no locks, so the file's existence must serve as one.
                Path(lock.lock_file).unlink(missing_ok=True)
                lock = filelock.SoftFileLock(_beside(target, "soft-lock"), blocking=False)
                lock.acquire()
        except filelock.Timeout:
            raise OSError(
                errno.EBUSY,
                "another run is using it; give each its own path. If that run has ended, delete "
                f"{lock.lock_file}",
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # safe while it is held: filelock rejects a lock on a deleted file
            os.unlink(lock.lock_file)
        lock.release()


def _resolve(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Expected the path of a file, not a {type(path).__name__}.")
    return Path(path).resolve()  # write through a symbolic link, not over it


def _beside(target: Path, suffix: str) -> Path:
    """A hidden name that belongs to `target` alone, and is never too long."""
    name = os.fsencode(target.name)
    stem = target.name if len(name) <= 100 else hashlib.sha256(name).hexdigest()
    return target.parent / f".{stem}.{suffix}"


@contextmanager
def _draft(path: PathLike) -> Iterator[tuple[Path, BinaryIO]]:
    """Open a new file beside `path`. It is gone afterwards, unless it was renamed."""
    target = _resolve(path)
    draft = _beside(target, f"{secrets.token_hex(_TOKEN_DIGITS // 2)}.partial")
    with _naming(path):
        exists = target.exists()
        if exists and not target.is_file():
            raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a plain file")
        if exists and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "The file is read-only")
        # Private from the start: whoever opened it even while empty could read it later.
        opener = partial(os.open, mode=0o600 if exists else 0o666)
        try:
            with open(draft, "xb", opener=opener) as file:
                if exists and os.name == "posix":
                    _copy_access(target, draft)
                yield target, file
        finally:
            draft.unlink(missing_ok=True)


def _copy_access(target: Path, draft: Path) -> None:
    """Give the draft the target's group, permissions, access list and owner.

    Mounts such as SMB and FAT refuse any of these. The draft then stays as private as it began.
    """
    old = target.stat()
    with suppress(OSError):
        os.chown(draft, -1, old.st_gid)
    if draft.stat().st_gid != old.st_gid:  # we are not in its group, and ours must gain nothing
        with suppress(OSError):
            os.chmod(draft, old.st_mode & ~stat.S_IRWXG | (old.st_mode & stat.S_IRWXO) << 3)
        return
    with suppress(OSError, AttributeError):  # a list inherited from the folder, on Linux
        os.removexattr(draft, "system.posix_acl_access")
    with suppress(OSError, AttributeError):
        for name in os.listxattr(target):
            with suppress(OSError):
                os.setxattr(draft, name, os.getxattr(target, name))
    with suppress(OSError):
        os.chmod(draft, stat.S_IMODE(old.st_mode))
    with suppress(OSError):  # only root may give a file away
        os.chown(draft, old.st_uid, -1)


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    """Have errors name the user's file, not a hidden one."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise OSError(error.errno, f"Cannot write ({reason})", os.fspath(path)) from error
