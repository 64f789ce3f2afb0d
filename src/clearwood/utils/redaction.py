"""Removing passwords and tokens from URIs and from the messages of other libraries."""

import re
from collections.abc import Iterable

_MASK = "***"
_SECRET_NAME = r"[\w.-]*(?:password|passwd|pwd|secret|token|credential|signature|key)[\w.-]*|sig"
# The last @ ends the password, which may hold an unescaped / or @.
_URI_PASSWORD = re.compile(r"(://[^\s/:@]*:)\S*(@)")
_SECRET_PARAMETER = re.compile(
    rf"""(?<![\w./-])((?:{_SECRET_NAME})=)('(?:\\.|[^'\\])*'|"[^"]*"|[^\s&;]+)""", re.IGNORECASE
)


def is_secret_name(name: str) -> bool:
    """Return True if the option `name` holds a password, a key or a token."""
    return re.fullmatch(_SECRET_NAME, name, re.IGNORECASE) is not None


def redact_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask each of `secrets` in `text`, the password of any URI, and parameters such as `token=...`."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, _MASK)
    text = _URI_PASSWORD.sub(rf"\1{_MASK}\2", text)
    return _SECRET_PARAMETER.sub(rf"\1{_MASK}", text)
