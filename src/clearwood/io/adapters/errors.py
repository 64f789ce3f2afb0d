"""One error for any failure of the library behind an adapter, without its secrets."""

from collections.abc import Iterable, Iterator

from clearwood.exceptions import InputError, truncate_text
from clearwood.utils.redaction import redact_secrets

_MAX_MESSAGE_LENGTH = 400


def iter_translating_errors[Item](
    items: Iterator[Item], display_name: str, secrets: Iterable[str] = ()
) -> Iterator[Item]:
    """Yield `items`, and re-raise their errors as an InputError. Drivers share no exception class."""
    try:
        yield from items
        return
    except InputError, MemoryError:
        raise
    except Exception as error:
        # What follows these markers is the query, or the traceback of a Python iterator behind Arrow.
        message = redact_secrets(str(error) or type(error).__name__, secrets)
        for marker in ("\nLINE ", "\nQuery was:", ". Detail: Python exception:"):
            message = message.partition(marker)[0]
    # Raised outside the handler, so that the original error is not kept as its context.
    cause = truncate_text(" ".join(message.split()).rstrip("."), _MAX_MESSAGE_LENGTH)
    raise InputError(f"Cannot read {display_name}: {cause}.")
