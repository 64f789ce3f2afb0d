"""The requests to one bucket. Each failure becomes a `StoreError` without secrets."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from clearwood.exceptions import InputError, make_missing_extra_error, truncate_text
from clearwood.utils.redaction import redact_secrets
from clearwood.utils.stores.options import is_secret_option

# The prefix of each store's environment variables, in lowercase.
OPTION_PREFIXES = {
    **dict.fromkeys(("s3", "s3a"), "aws_"),
    "gs": "google_",
    **dict.fromkeys(("az", "abfs", "abfss"), "azure_"),
}
# The library's 30 s for a whole request would fail a large range on a slow connection.
_DEFAULT_TIMEOUTS = {"timeout": "30m", "read_timeout": "60s"}
# obstore takes these apart from the store's own options.
_CLIENT_OPTION = re.compile(
    r"(allow|default_content|disable_system|http[12]|pool|proxy|randomize)_\w+"
    r"|(connect_|read_)?timeout|user_agent"
)
_ENDPOINT_OPTION = re.compile(r"(storage_)?endpoint(_url)?(_s3)?|base_url")
_DEFAULT_MAX_RETRIES = "10"
_CHUNK_BYTES = 2**20
_MIN_PART_BYTES = 5 * 2**20
_MAX_PARTS = 10_000
_UPLOAD_CONCURRENCY = 4


class StoreError(InputError):
    """A request to an object store failed."""


class AccessDeniedError(StoreError):
    """The store rejected the credentials, or they lack a permission."""


class ObjectStatus(NamedTuple):
    """An object's metadata, under the names of `os.stat_result`."""

    st_size: int
    st_mtime: float
    e_tag: str | None

    @property
    def st_mtime_ns(self) -> int:
        return round(self.st_mtime * 1e9)


class Bucket:
    """A bucket or a container. Its pickle holds `options`, credentials included, for Dask workers."""

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        self.url = url
        self.options = dict(options)
        self._prefix = OPTION_PREFIXES[url.partition(":")[0]]

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self.url, self.options)

    def _collect_settings(self) -> dict[str, str]:
        """Return this store's environment variables and `options`, by names without the store's prefix."""
        variables = {
            name: value for name, value in os.environ.items() if name.lower().startswith(self._prefix)
        }
        settings = variables | self.options
        return {name.lower().removeprefix(self._prefix): value for name, value in settings.items()}

    def get_client_options(self) -> dict[str, str]:
        """Return the settings of the HTTP client, with the defaults that differ from the library's."""
        settings = self._collect_settings()
        _check_settings(settings)
        options = dict(_DEFAULT_TIMEOUTS)
        if any(
            value.startswith("http://")
            for name, value in settings.items()
            if _ENDPOINT_OPTION.fullmatch(name)
        ):
            options["allow_http"] = "true"
        return options | {name: value for name, value in settings.items() if _CLIENT_OPTION.fullmatch(name)}

    def get_store_options(self) -> dict[str, str]:
        """Return the other `options`."""
        return {
            name: value
            for name, value in self.options.items()
            if not _CLIENT_OPTION.fullmatch(name.removeprefix(self._prefix))
        }

    @cached_property
    def _client(self) -> Any:
        try:
            from obstore.auth.boto3 import Boto3CredentialProvider
            from obstore.store import from_url
        except ImportError:
            raise make_missing_extra_error(f"The URI {self.url}", "cloud") from None

        settings = self._collect_settings()
        config: Any = self.get_store_options()
        client_options: Any = self.get_client_options()
        config.pop("max_retries", None)
        max_retries = int(settings.get("max_retries", _DEFAULT_MAX_RETRIES))
        provider = None
        if self._prefix == "aws_" and not (
            "access_key_id" in settings or settings.get("skip_signature") == "true"
        ):
            # obstore alone reads neither ~/.aws nor a single sign-on session.
            provider = Boto3CredentialProvider(_open_aws_session())
            if "region" in settings:
                provider.config = {}
        return from_url(
            self.url,
            config=config,
            client_options=client_options,
            retry_config={"max_retries": max_retries},
            credential_provider=provider,
        )

    @contextmanager
    def translate_errors(self, verb: str, key: str) -> Iterator[None]:
        """Re-raise a library's error in the request to `verb` the object or the prefix `key`."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # obstore, deltalake and botocore have no base class in common.
            raise self._convert_error(error, f"Cannot {verb} {self.url}/{key}") from None

    def _convert_error(self, error: Exception, summary: str) -> StoreError:
        text = str(error).partition("\n\nDebug source")[0]
        if re.search(r"\b(401 Unauthorized|403 Forbidden)\b", text):
            return AccessDeniedError(
                f"{summary}: access denied. Check the credentials, and their permissions for this path."
            )
        if "412 Precondition" in text:
            return StoreError(f"{summary}: the object was replaced while it was being read.")
        if re.search("NoSuchBucket|ContainerNotFound", text):
            return StoreError(f"{summary}: the bucket does not exist.")
        if isinstance(error, FileNotFoundError):
            return StoreError(f"{summary}: the object does not exist.")
        secrets = [value for name, value in self._collect_settings().items() if is_secret_option(name, value)]
        # A request's query can hold a signature, and a response's body can echo its headers.
        text = re.sub(r"\?\S+=\S*|<\?xml.*", "", redact_secrets(text, secrets), flags=re.DOTALL)
        detail = truncate_text(" ".join(text.split()), 300).rstrip(".: ")
        if re.search("error sending request|body error|timed out", text):
            return StoreError(f"{summary}: the connection failed or was dropped ({detail}).")
        return StoreError(f"{summary}: {detail}.")

    def fetch_status(self, key: str) -> ObjectStatus | None:
        """Return the metadata of the object `key`, or None if there is none."""
        with self.translate_errors("read", key):
            try:
                return _to_status(self._client.head(key))
            except FileNotFoundError:
                return None

    def iter_objects(self, prefix: str) -> Iterator[tuple[str, ObjectStatus]]:
        """Yield the key and the metadata of each object below the directory `prefix`, page by page."""
        with self.translate_errors("list", prefix):
            for page in self._client.list(prefix or None):
                yield from ((metadata["path"], _to_status(metadata)) for metadata in page)

    def iter_range(self, key: str, status: ObjectStatus, start: int, stop: int) -> Iterator[memoryview]:
        """Yield the bytes from `start` to `stop` of the version of `key` that `status` describes."""
        options = {"range": (start, stop), "if_match": status.e_tag}
        n_bytes = 0
        with self.translate_errors("read", key):
            for chunk in self._client.get(key, options=options).stream(_CHUNK_BYTES):
                n_bytes += len(chunk)
                yield memoryview(chunk)
        if n_bytes != stop - start:
            raise StoreError(
                f"Cannot read {self.url}/{key}: the response is truncated. "
                f"Expected {stop - start:,} bytes; got {n_bytes:,}."
            )

    def upload_file(self, key: str, path: Path) -> None:
        """Upload `path` as the object `key`, which appears only once it is complete."""
        part_bytes = max(_MIN_PART_BYTES, path.stat().st_size // _MAX_PARTS + 1)
        with self.translate_errors("write", key):
            self._client.put(key, path, chunk_size=part_bytes, max_concurrency=_UPLOAD_CONCURRENCY)


def _check_settings(settings: dict[str, str]) -> None:
    """Raise for the values on which obstore and deltalake panic. No value is echoed."""
    for name, value in settings.items():
        if value and _ENDPOINT_OPTION.fullmatch(name) and not re.fullmatch(r"https?://\S+", value):
            raise StoreError(
                f"The store's option {name!r} must be a URL that starts with https:// or http://."
            )
        if re.fullmatch(r"access_key_id|region|(session_)?token", name) and re.search(r"[^!-~]", value):
            raise StoreError(f"The store's option {name!r} contains whitespace or a non-ASCII character.")
    if not settings.get("max_retries", _DEFAULT_MAX_RETRIES).isdecimal():
        raise StoreError("The store's option 'max_retries' must be an integer, at least 0.")


def _open_aws_session() -> Any:
    import boto3

    session = boto3.Session()
    if session.get_credentials() is None:
        raise StoreError(
            "No AWS credentials were found in storage_options, the environment or ~/.aws. "
            "For a public bucket, set AWS_SKIP_SIGNATURE=true."
        )
    return session


def _to_status(metadata: Mapping[str, Any]) -> ObjectStatus:
    return ObjectStatus(metadata["size"], metadata["last_modified"].timestamp(), metadata["e_tag"])
