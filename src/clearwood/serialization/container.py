"""The model file: a zip of NumPy arrays and one JSON header, with no pickle."""

import json
import zipfile
from contextlib import suppress
from typing import IO, Any

import numpy as np

from clearwood.exceptions import InputError
from clearwood.utils.arrays import Array
from clearwood.utils.stores.paths import PathOrUri, to_path
from clearwood.utils.version import __version__

FORMAT_VERSION = 2
type Header = dict[str, Any]
type Arrays = dict[str, Array]

_HEADER = "clearwood"


class ModelFileError(InputError):
    """A file that is damaged, is not a model, or comes from a later release."""


def make_corruption_error(path: PathOrUri) -> ModelFileError:
    return ModelFileError(f"The model file {path} is damaged. Restore it from a copy, or train again.")


def write_container(stream: IO[bytes], header: Header, arrays: Arrays) -> None:
    text = json.dumps({"format": FORMAT_VERSION, "written_by": __version__, **header})
    np.savez(stream, allow_pickle=False, **{_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays})


def is_model_file(path: PathOrUri) -> bool:
    """The header is the first member, so its name is in the first bytes even of a truncated file."""
    with to_path(path).open("rb") as stream:
        head = stream.read(64)
    return head.startswith(b"PK") and _HEADER.encode() in head


def read_container(stream: IO[bytes], path: PathOrUri) -> tuple[Header, Arrays]:
    """`path` is the name of `stream` in error messages."""
    try:
        with zipfile.ZipFile(stream) as archive:
            is_compressed = any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist())
            if is_compressed or archive.testzip():
                raise zipfile.BadZipFile
        stream.seek(0)
        with np.load(stream, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop(_HEADER).tobytes())
        is_newer = header["format"] > FORMAT_VERSION
    except Exception as error:  # Corrupt zips fail in many ways, all of which mean the same here.
        raise make_corruption_error(path) from error
    if is_newer:
        raise ModelFileError(
            f"{path} was written by a newer Clearwood ({header.get('written_by')}, format "
            f"{header['format']}), and this is {__version__} (format {FORMAT_VERSION}). Upgrade Clearwood to "
            "open it."
        )
    return header, arrays


def read_checkpoint_header(path: PathOrUri) -> Header | None:
    """Return the checkpoint of `clearwood stream` without the model, or None if `path` has none."""
    file = to_path(path)
    with suppress(OSError, ValueError, KeyError, zipfile.BadZipFile):
        if file.is_file() and is_model_file(file):
            with file.open("rb") as stream, np.load(stream) as arrays:
                return json.loads(arrays[_HEADER].tobytes()).get("checkpoint")
    return None
