"""`StorePath`: the URI of an object, with the methods of `Path` that readers and writers use."""

import io
import os
import re
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self

from clearwood.exceptions import InputError
from clearwood.utils.stores.bucket import OPTION_PREFIXES, Bucket, ObjectStatus, StoreError
from clearwood.utils.stores.options import StorageOptions
from clearwood.utils.stores.reader import ObjectReader, download_ranges

type AnyPath = Path | StorePath
type PathOrUri = str | os.PathLike[str] | StorePath

_URI = re.compile(r"([A-Za-z][\w+.-]+)://([^/]*)/?(.*)", re.DOTALL)
_BUCKET_NAME = re.compile(r"[\w.$-]+(@[\w.-]+)?")  # Azure's has the form container@account.


class StorePath:
    """An object or a prefix. It reads the version of the object that it first saw, or raises."""

    def __init__(self, bucket: Bucket, key: str, status: ObjectStatus | None = None) -> None:
        self.bucket = bucket
        self.key = key
        self._status = status
        self._local_path: Path | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return StorePath, (self.bucket, self.key, self._status)  # Another machine lacks the local copy.

    def __str__(self) -> str:
        return f"{self.bucket.url}/{self.key}"

    def __repr__(self) -> str:
        return f"StorePath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StorePath) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __truediv__(self, name: str) -> StorePath:
        return StorePath(self.bucket, "/".join([*self.parts, name]))

    @property
    def parts(self) -> tuple[str, ...]:
        return PurePosixPath(self.key).parts

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.key).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def suffixes(self) -> list[str]:
        return PurePosixPath(self.key).suffixes

    @property
    def parent(self) -> StorePath:
        return self.get_ancestor(len(self.parts) - 1)

    @property
    def parents(self) -> list[StorePath]:
        return [self.get_ancestor(depth) for depth in reversed(range(len(self.parts)))]

    def get_ancestor(self, depth: int) -> StorePath:
        """Return the prefix of the first `depth` components."""
        return StorePath(self.bucket, "/".join(self.parts[:depth]))

    def with_name(self, name: str) -> StorePath:
        return self.parent / name

    def with_suffix(self, suffix: str) -> StorePath:
        return self.with_name(self.stem + suffix)

    def absolute(self) -> Self:
        return self

    def resolve(self) -> Self:
        return self

    def is_file(self) -> bool:
        if self._status is None and self.key and not self.key.endswith("/"):
            self._status = self.bucket.fetch_status(self.key)
        return self._status is not None

    def is_dir(self) -> bool:
        return next(self.iter_files(), None) is not None

    def iter_files(self) -> Iterator[StorePath]:
        """Yield the objects below this prefix, at any depth."""
        prefix = "/".join(self.parts)
        for key, status in self.bucket.iter_objects(prefix):
            if key != prefix:  # Some tools write an empty object to mark a directory.
                yield StorePath(self.bucket, key, status)

    def stat(self) -> ObjectStatus:
        if not self.is_file() or self._status is None:
            raise StoreError(f"There is no file {self}.")
        return self._status

    def open(self, _: Literal["rb"]) -> io.BufferedReader:
        return io.BufferedReader(ObjectReader(self.bucket, self.key, self.stat()))

    def read_bytes(self) -> bytes:
        return self.download().read_bytes()

    def download(self) -> Path:
        """Return a local copy, which is removed when this object is garbage-collected."""
        from clearwood.utils.scratch import create_temporary_directory

        if self._local_path is None:
            status = self.stat()
            with ExitStack() as stack:
                path = stack.enter_context(create_temporary_directory()) / f"object{self.suffix}"
                download_ranges(self.bucket, self.key, status, [(0, status.st_size)], path)
                weakref.finalize(self, stack.pop_all().close)
            self._local_path = path
        return self._local_path


def to_path(path: PathOrUri, storage_options: Mapping[str, Any] | None = None) -> AnyPath:
    """Return a `StorePath` for the URI of an object store, and otherwise a `Path`."""
    if isinstance(path, StorePath):
        return path
    match = _URI.fullmatch(path) if isinstance(path, str) else None
    if match is None or (match[1].lower() not in OPTION_PREFIXES and Path(path).exists()):
        return Path(path)
    scheme, bucket_name, key = match.groups()
    # Only the scheme is echoed, since any other part may hold a password or a token.
    if scheme.lower() not in OPTION_PREFIXES:
        raise InputError(
            f"The {scheme}:// URL cannot be opened. A file must be local, or at s3://, gs:// or az://."
        )
    if not _BUCKET_NAME.fullmatch(bucket_name) or re.search(r"\?[\w.-]+=", key):
        raise InputError(
            f"The URI must have the form {scheme}://bucket/path, without credentials or a query. "
            "Pass those in storage_options, or in the store's environment variables."
        )
    return StorePath(Bucket(f"{scheme.lower()}://{bucket_name}", StorageOptions(storage_options)), key)


def require_local_path(path: str | os.PathLike[str], parameter: str) -> Path:
    """Return `path`, or raise if it is in a store, whose objects cannot be locked or appended to."""
    result = to_path(path)
    if isinstance(result, StorePath):
        raise InputError(f"{parameter} must be a local path; got {result}.")
    return result


def to_local_path(path: AnyPath) -> Path:
    """Return `path`, or its local copy if it is in a store, for a library that reads only local files."""
    return path.download() if isinstance(path, StorePath) else path
