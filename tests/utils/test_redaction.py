import pytest

from clearwood.utils.redaction import redact_secrets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgresql://ann:hunter2@host/db", "postgresql://ann:***@host/db"),
        ("cannot open s3://id:a/b@c@bucket/x.csv now", "cannot open s3://id:***@bucket/x.csv now"),
        ("postgresql://host/db?password=hunter2&sslmode=on", "postgresql://host/db?password=***&sslmode=on"),
        ("az://box/x.csv?sv=2024&sig=abc%3D", "az://box/x.csv?sv=2024&sig=***"),
        ("host=h password='two words' user=ann", "host=h password=*** user=ann"),
        ("postgresql://ann@host:5432/db", "postgresql://ann@host:5432/db"),
        ("s3://bucket/date_key=20240101/part-0.csv", "s3://bucket/date_key=20240101/part-0.csv"),
    ],
)
def test_redact_secrets_masks_passwords_and_tokens_only(text, expected):
    assert redact_secrets(text) == expected


def test_redact_secrets_masks_known_values_longest_first():
    assert redact_secrets("denied for abc and abcdef", ["abc", "", "abcdef"]) == "denied for *** and ***"
