"""From a path, a glob or a directory to the files of one table."""

import glob
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from clearwood.exceptions import InputError, format_count, format_list
from clearwood.io.compression import COMPRESSION_SUFFIX
from clearwood.utils.messages import WarningCollector
from clearwood.utils.redaction import redact_secrets
from clearwood.utils.stores.bucket import AccessDeniedError, StoreError
from clearwood.utils.stores.paths import AnyPath, PathOrUri, StorePath, to_path

_TABLE_SUFFIXES = {
    *("", ".csv", ".tsv", ".tab", ".txt", ".psv", ".data", ".dat", ".arff", ".jsonl", ".ndjson", ".json"),
    *(".parquet", ".pq", ".arrow", ".feather", ".ipc", ".xlsx", ".xls", ".ods"),
    *(".sas7bdat", ".xpt", ".dta", ".sav", ".zsav"),
}
_DOCUMENT_STEMS = {"readme", "license", "licence", "notice", "makefile", "changelog", "index"}
# Directories whose transaction log says which of the files beside them hold the current rows.
_DELTA_LOG = "_delta_log"
_TABLE_FORMAT_MARKERS = {_DELTA_LOG: "Delta Lake", ".hoodie": "Apache Hudi"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    path: AnyPath
    display_name: str  # for messages
    max_bytes: int | None = None  # of an uncompressed text file, beyond which it is not read

    @property
    def suffix(self) -> str:
        return get_suffix(self.path)


def get_suffix(path: AnyPath) -> str:
    return Path(COMPRESSION_SUFFIX.sub("", path.name.lower())).suffix


def list_files(path: PathOrUri, warnings: WarningCollector, includes_rotated: bool = False) -> list[AnyPath]:
    """Return the files that `path` expands to, in natural order. A name that exists is never a glob.

    With `includes_rotated`, a directory's rotated logs, such as app.csv.1, precede the file of their name.
    """
    root = to_path(path)
    if isinstance(root, StorePath):
        is_directory, found = _expand_store_path(root)
    else:
        root = root.expanduser()
        is_directory, found = _expand_local_path(root)
    if found == [root]:
        return found
    if is_directory:
        candidates = _drop_hidden(found, len(root.parts))
        files = [
            file
            for file in candidates
            if _is_table_name(_split_rotation(file)[0] if includes_rotated else file)
        ]
        skipped_names = sorted(file.name for file in set(candidates) - set(files) if file.suffix != ".names")
        if skipped_names:
            skipped = format_count(len(skipped_names), "other file")
            warnings.add(f"Skipped {skipped} in {path}: {format_list(skipped_names)}.")
        not_found_message = f"The directory {path} has no tables."
    else:
        # Components before the first that starts with a wildcard may be hidden.
        depth = next((depth for depth, part in enumerate(root.parts) if part[0] in "*?["), len(root.parts))
        files = _drop_hidden(found, depth)
        not_found_message = (
            f"No file matches {path}." if re.search(r"[*?]", str(path)) else f"There is no file {path}."
        )
    files = [file for file in files if file.stat().st_size] or files[:1]
    if not files:
        raise InputError(redact_secrets(not_found_message))  # The path may be a connection string.
    _check_no_transaction_log(files, found)
    return sorted(files, key=_compute_rotation_key if includes_rotated and is_directory else _split_digits)


def _expand_local_path(root: Path) -> tuple[bool, list[AnyPath]]:
    """Return whether `root` is a directory, and the files that it is, contains or matches."""
    if root.is_dir():
        return True, [file for file in root.rglob("*") if file.is_file()]
    if root.exists():
        return False, [root]
    matches = map(Path, glob.glob(str(root), recursive=True))  # noqa: PTH207
    return False, [file for file in matches if file.is_file()]


def _expand_store_path(root: StorePath) -> tuple[bool, list[AnyPath]]:
    """As `_expand_local_path`. Credentials may permit only reading a key, or only listing a prefix."""
    with suppress(AccessDeniedError):
        if root.is_file() and root.stat().st_size:
            return False, [root]
    has_wildcard = [bool(re.search(r"[*?[]", part)) for part in root.parts]
    if files := list(root.iter_files()):
        return True, [*files]
    if any(has_wildcard):
        pattern = re.compile(glob.translate(root.key, recursive=True, seps="/"))
        candidates = root.get_ancestor(has_wildcard.index(True)).iter_files()
        return False, [file for file in candidates if pattern.match(file.key)]
    return False, [root] if root.is_file() else []


def is_delta_table(root: AnyPath) -> bool:
    if isinstance(root, Path):
        return (root.expanduser() / _DELTA_LOG).is_dir()
    try:
        return (root / _DELTA_LOG).is_dir()
    except AccessDeniedError:  # Reading one object needs no permission to list.
        return False
    except StoreError as error:  # This is the first request, so its error must name the user's path.
        raise StoreError(str(error).replace(f"list {root / _DELTA_LOG}", f"read {root}")) from None


def _split_rotation(file: AnyPath) -> tuple[AnyPath, int]:
    """Return the name that `file` had before it was rotated, and its number, which is 0 if it was not."""
    match = re.fullmatch(r"(.+\.[A-Za-z]+)\.([0-9]{1,3})", COMPRESSION_SUFFIX.sub("", file.name))
    return (file.with_name(match[1]), int(match[2])) if match else (file, 0)


def _compute_rotation_key(file: AnyPath) -> tuple[list[int | str], int]:
    original, number = _split_rotation(file)
    return _split_digits(original), -number


def _drop_hidden(files: list[AnyPath], depth: int) -> list[AnyPath]:
    """Drop markers, checksums and uncommitted output, such as _SUCCESS and _temporary/, below `depth`."""

    def is_hidden(part: str) -> bool:
        return part[0] in "._~" and "=" not in part and part != ".."

    return [file for file in files if not any(map(is_hidden, file.parts[depth:]))]


def _is_table_name(file: AnyPath) -> bool:
    is_part_file = file.name.startswith("part-") and file.suffix != ".crc"
    if file.suffix.lower() == ".zip" and not get_suffix(file):  # Often an archive of the other files.
        return False
    return is_part_file or (get_suffix(file) in _TABLE_SUFFIXES and file.stem.lower() not in _DOCUMENT_STEMS)


def _check_no_transaction_log(files: list[AnyPath], found: list[AnyPath]) -> None:
    """Raise if one of `files` belongs to a table format. `found` also has the hidden files."""
    parents = {file.absolute().parent for file in files}
    directories = {ancestor for parent in parents for ancestor in (parent, *parent.parents)}
    if isinstance(files[0], StorePath):
        # Each directory costs requests, so only those beside a marker or above two files are checked.
        markers = {*_TABLE_FORMAT_MARKERS, "metadata"}
        marker_parents = {
            ancestor.parent
            for file in found
            if markers.intersection(file.parts)
            for ancestor in file.parents
            if ancestor.name in markers
        }
        directories &= marker_parents | {*files[0].parents, *files[-1].parents}
    for directory in sorted(directories, key=str):
        format_name = _detect_table_format(directory)
        if format_name is None:
            continue
        remedy = "Read it with that format's library, and pass the frame or export it to Parquet."
        if format_name == _TABLE_FORMAT_MARKERS[_DELTA_LOG]:
            remedy = "Pass its own directory, which every command but `clearwood stream` reads."
        raise InputError(
            f"{directory.name} is a table in the {format_name} format, whose files also hold deleted rows. "
            + remedy
        )


def _detect_table_format(directory: AnyPath) -> str | None:
    with suppress(AccessDeniedError):  # Credentials may cover only a prefix below `directory`.
        for marker, format_name in _TABLE_FORMAT_MARKERS.items():
            if (directory / marker).is_dir():
                return format_name
        metadata = directory / "metadata"
        files: Iterable[AnyPath] = (
            metadata.iter_files() if isinstance(metadata, StorePath) else metadata.glob("*")
        )
        if (directory / "data").is_dir() and any(file.name.endswith(".metadata.json") for file in files):
            return "Apache Iceberg"
    return None


def _split_digits(file: AnyPath) -> list[int | str]:
    """Return a key for natural sort order, in which part-2 precedes part-10."""
    tokens = re.split(r"([0-9]+)", str(file))
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def find_partition_values(file: Path, root: Path) -> dict[str, str | None]:
    """Return the columns that Spark and Hive move into directory names below `root`, as in year=2024/."""
    pairs = [part.split("=", 1) for part in file.parent.parts if "=" in part[1:] and part not in root.parts]
    return {name: None if value == _HIVE_NULL else unquote(value) for name, value in pairs}
