"""The `storage_options` of a store, which hold its credentials."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from clearwood.exceptions import InputError
from clearwood.utils.redaction import is_secret_name

# It matches the pattern of secret names, but is a flag.
_ANONYMOUS_SUFFIX = "skip_signature"


class StorageOptions(Mapping[str, str]):
    """Lowercase names and string values. Secrets are masked in the repr, and left out of a pickle."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise InputError(f"storage_options must be a dict; got {type(options).__name__}.")
        self._options = {
            str(name).lower(): _format_value(name, value)
            for name, value in (options or {}).items()
            if value is not None
        }

    def __getitem__(self, name: str) -> str:
        return self._options[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._options)

    def __len__(self) -> int:
        return len(self._options)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        return repr({name: "***" if is_secret_option(name, value) else value for name, value in self.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        public = {name: value for name, value in self.items() if not is_secret_option(name, value)}
        return StorageOptions, (public,)

    def __deepcopy__(self, _: Any) -> Self:
        """Keep the secrets in scikit-learn's `clone`, which would otherwise go through `__reduce__`."""
        return self


def is_secret_option(name: str, value: str) -> bool:
    has_password = "@" in value  # as in a proxy's URL
    return has_password or (is_secret_name(name) and not name.endswith(_ANONYMOUS_SUFFIX))


def _format_value(name: str, value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise InputError(
            f"storage_options[{name!r}] must be a string, a number or a bool; got {type(value).__name__}."
        )
    return str(value).lower() if isinstance(value, bool) else str(value)
