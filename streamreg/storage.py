"""Local and remote paths: reading them, replacing them atomically, and naming them safely."""

import errno
import os
import posixpath
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

from streamreg.errors import DataError, StorageError, UsageError
from streamreg.scratch import Scratch

AnyPath: TypeAlias = str | os.PathLike[str]
Result = TypeVar("Result")

_SCHEME = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
# A secret key may hold slashes, so the credentials run from the scheme to the @ after a colon.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/@\s:]*:[^@\s]*|[^/@\s]*)@")
_QUERY = re.compile(r"\?\w[\w-]*=[^\s'\"]*")  # Any other question mark is a glob's.
_LASTING = re.compile(r"ACCESS_DENIED|NO_SUCH|PERMISSION_DENIED|status 40[0134]|Invalid|Signature")
_RETRY_SECONDS = (0.2, 1.0, 3.0)


def is_remote(path: AnyPath) -> bool:
    scheme = _SCHEME.match(os.fspath(path))
    return scheme is not None and scheme[0].lower() != "file://"


def local_path(path: AnyPath) -> str:
    """A local path or file:// URL as the operating system wants it."""
    text = os.fspath(path)
    if text.lower().startswith("file://"):
        from urllib.request import url2pathname  # Slow to import.

        return url2pathname(text[len("file://") :].removeprefix("localhost"))
    return os.path.expanduser(text)


def without_credentials(path: str) -> str:
    """A URL that still works, with the credentials of whoever opens it."""
    return _CREDENTIALS.sub("", path) if is_remote(path) else path


def redact(path: AnyPath) -> str:
    """A path, or a text that quotes URLs, as it may be shown or recorded."""
    text = os.fspath(path)
    return _QUERY.sub("", _CREDENTIALS.sub("", text)) if _SCHEME.search(text) else text


def split_url(url: str) -> tuple[str, str, str]:
    """The scheme with any credentials, the bucket and key, and the query."""
    scheme = url[: url.index("://") + 3]
    credentials, query = _CREDENTIALS.search(url), _QUERY.search(url)
    start = credentials.end() if credentials else len(scheme)
    stop = query.start() if query else len(url)
    return url[:start], url[start:stop], url[stop:]


def join(folder: str, path: str) -> str:
    """`path` within `folder`, unless it is absolute or a URL. A folder's URL keeps its query."""
    if is_remote(path):
        return path
    if is_remote(folder) and not os.path.isabs(local_path(path)):
        scheme, key, query = split_url(folder)
        return scheme + posixpath.normpath(f"{key}/{path}") + query
    return os.path.join(local_path(folder), local_path(path))


def folder_of(path: str) -> str:
    return join(path, "..") if is_remote(path) else os.path.dirname(local_path(path))


def renamed(path: AnyPath, old: str, new: str) -> str:
    """The path with the ending `new` in place of any `old`. A link stands for its target."""
    if not is_remote(path):
        local = local_path(path)
        return (os.path.realpath(local) if os.path.islink(local) else local).removesuffix(old) + new
    scheme, key, query = split_url(os.fspath(path))
    return scheme + key.removesuffix(old) + new + query


def locate(url: str) -> tuple[Any, str]:
    """The pyarrow file system that serves a remote URL, and the path within it."""
    scheme, path, query = split_url(url)
    # The environment is part of the key, as a client keeps the endpoint and keys it began with.
    variables = tuple(item for item in os.environ.items() if item[0].startswith(("AWS", "GOOGLE")))
    return _file_system(scheme + path.partition("/")[0] + query, variables), path


@lru_cache(maxsize=16)
def _file_system(bucket_url: str, variables: object) -> Any:
    from pyarrow.fs import FileSystem  # Slow to import, and local paths do without it.

    try:
        return FileSystem.from_uri(bucket_url)[0]
    except (ValueError, ImportError, NotImplementedError):  # Their messages quote the URL.
        raise UsageError(
            f"Cannot open {redact(bucket_url)}. Use a path, or an s3:// or gs:// URL "
            "in which special characters are percent-encoded."
        ) from None


def with_retries(request: Callable[[], Result]) -> Result:
    """Make a request to an object store, again if it fails in a way that may pass."""
    for pause in _RETRY_SECONDS:
        try:
            return request()
        except (FileNotFoundError, PermissionError):
            raise
        except OSError as error:
            if _LASTING.search(str(error)):
                raise
            time.sleep(pause)
    return request()


@contextmanager
def storage_errors(what: str) -> Iterator[None]:
    """Report a failing disk or store as "Cannot <what>: <reason>", as in "write model.json"."""
    try:
        yield
    except BrokenPipeError:  # The reader has seen enough, which is for the caller to judge.
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error).partition("\n")[0]
        raise StorageError(redact(f"Cannot {what}: {reason.rstrip('.')}.")) from None


def exists(path: AnyPath) -> bool:
    if not is_remote(path):
        return os.path.exists(local_path(path))
    with storage_errors(f"reach {redact(path)}"):
        system, key = locate(os.fspath(path))
        return bool(with_retries(lambda: system.get_file_info(key)).type.name != "NotFound")


def read_bytes(path: AnyPath, most: int | None = None) -> bytes:
    """A file's content, or at `most` so much of its head."""

    def download() -> bytes:
        system, key = locate(os.fspath(path))
        with system.open_input_file(key) as file:
            return bytes(file.read(most))

    with storage_errors(f"read {redact(path)}"):
        try:
            if is_remote(path):
                return with_retries(download)
            with open(local_path(path), "rb") as file:
                return file.read(most)
        except FileNotFoundError:
            raise DataError(f"There is no file {redact(path)}.") from None


def write_bytes(path: AnyPath, content: bytes, private: bool = False) -> None:
    with atomic_output(path, private) as file:
        file.write(content)


def move(source: str, target: str) -> None:
    """Rename a file within its folder, replacing any that has the new name."""
    with storage_errors(f"write {redact(target)}"):
        if is_remote(source):
            system, key = locate(source)
            with_retries(lambda: system.move(key, locate(target)[1]))
        else:
            os.replace(local_path(source), local_path(target))


def remove(path: str) -> None:
    """Remove a file if it is there."""
    if not exists(path):
        return
    with storage_errors(f"remove {redact(path)}"):
        if is_remote(path):
            system, key = locate(path)
            with_retries(lambda: system.delete_file(key))
        else:
            os.remove(local_path(path))


def refuse_overwrite(output: AnyPath, inputs: Iterable[AnyPath]) -> None:
    target = _identity(output)
    if target is not None and any(_identity(path) == target for path in inputs):
        raise UsageError(f"{redact(output)} is also an input. Choose another output.", "output")


def check_writable(path: AnyPath) -> None:
    """Fail before long work, not after it, if `atomic_output` plainly could not write here."""
    local = local_path(path)
    with storage_errors(f"write {redact(path)}"):
        if is_remote(path):
            if _lacks_bucket(os.fspath(path)):
                raise OSError("there is no such bucket")
        elif os.path.isdir(local):
            raise OSError(errno.EISDIR, "")
        elif not is_stream(path):
            folder = next(folder for folder in Path(local).resolve().parents if folder.exists())
            tempfile.TemporaryFile(dir=folder).close()


def _lacks_bucket(url: str) -> bool:
    system, key = locate(url)
    try:
        return bool(system.get_file_info(key.partition("/")[0]).type.name == "NotFound")
    except OSError:  # One may be allowed to write to a bucket, and not to ask about it.
        return False


def _identity(path: AnyPath) -> object:
    """What two names of one file share. Devices and absent files have nothing to lose."""
    if is_remote(path):
        return redact(path)
    if not os.path.isfile(local_path(path)):
        return None
    status = os.stat(local_path(path))
    return status.st_dev, status.st_ino


@contextmanager
def atomic_output(path: AnyPath, private: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block ends without an error.

    Only its owner may read a local file that is `private`.
    """
    with storage_errors(f"write {redact(path)}"):
        if is_remote(path):
            yield from _uploading(os.fspath(path))
        elif is_stream(path):
            with open(local_path(path), "ab") as stream:
                yield stream
        else:
            yield from _replacing(Path(os.path.realpath(local_path(path))), private)


def is_stream(path: AnyPath) -> bool:
    """Whether it is a device or a pipe, which can only be added to."""
    local = local_path(path)
    # Standard output may be redirected to a regular file, which the shell still holds open.
    descriptor = local.startswith(("/dev/std", "/dev/fd/"))
    return descriptor or (os.path.exists(local) and not os.path.isfile(local))


def _replacing(target: Path, private: bool) -> Iterator[IO[bytes]]:
    if not target.parent.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
    with Scratch(str(target.parent)) as draft:
        with draft.create_file(mode=0o600 if private else 0o666) as file:
            if target.exists() and not private:
                shutil.copymode(target, draft.name)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft.name, target)


def _uploading(url: str) -> Iterator[IO[bytes]]:
    from pyarrow.fs import copy_files

    system, key = locate(url)
    with Scratch() as draft:
        with draft.create_file() as file:
            yield file
        # One native call: an interrupt in a Python loop would close, and so publish, a part.
        with_retries(lambda: copy_files(draft.name, key, destination_filesystem=system))
