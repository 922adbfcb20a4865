"""The URL, headers and body of a chat completion request, and what a failed reply says."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import urllib3

from whyso.core.errors import WhysoError, require_count
from whyso.core.formatting import format_value

TOKEN_LIMIT_NAMES = ("max_completion_tokens", "max_tokens")
_EXTRA_SETTINGS = ("extra_body", "extra_headers", "extra_query")
_MAX_RETRY_AFTER_SECONDS = 60
_MAX_QUOTED_CHARACTERS = 500
_MAX_BYTES_PER_CHARACTER = 4


def build_fields(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that `settings` add to the body of a request."""
    for name in _EXTRA_SETTINGS:
        if not isinstance(settings.get(name), Mapping | None):
            raise WhysoError(f"{name} must be a mapping; got a {type(settings[name]).__name__}.")
    merged = {**settings, **(settings.get("extra_body") or {})}
    fields = {name: value for name, value in merged.items() if value is not None and name not in _EXTRA_SETTINGS}
    if "messages" in fields or fields.get("stream") or fields.get("n", 1) != 1:
        raise WhysoError(
            "llm.Server reads one complete reply to its own messages, so it takes no messages, stream or n."
        )
    limit_names = [name for name in TOKEN_LIMIT_NAMES if name in fields]
    if len(limit_names) > 1:
        raise WhysoError("Pass max_tokens or max_completion_tokens, not both.")
    for name in limit_names:
        fields[name] = require_count(name, fields[name])
    encode_json(fields, "A setting")
    return fields


def build_endpoint(url: str, extra_query: Mapping[str, object]) -> str:
    """Return the chat completions URL under the base `url`, with its query and `extra_query`."""
    parts = urlsplit(url)
    query = urlencode([*parse_qsl(parts.query), *extra_query.items()])
    return parts._replace(path=f"{parts.path.rstrip('/')}/chat/completions", query=query).geturl()


def get_credentials(url: str) -> str | None:
    """Return the "user:password" in `url`, if it has one."""
    return unquote(urlsplit(url).netloc.rpartition("@")[0]) or None


def build_headers(url: str, api_key: str | None, extra_headers: Mapping[str, str]) -> urllib3.HTTPHeaderDict:
    """Return the request headers. Credentials in `url` override `api_key`, and `extra_headers` override both."""
    headers = urllib3.HTTPHeaderDict({"Content-Type": "application/json"})
    basic_credentials = urllib3.make_headers(basic_auth=get_credentials(url))
    for name, value in {"Authorization": f"Bearer {api_key or 'none'}", **basic_credentials, **extra_headers}.items():
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise WhysoError(f"The {name} header must be printable ASCII text. Check api_key and extra_headers.")
        headers[name] = value
    return headers


def encode_json(value: object, description: str) -> bytes:
    """Return `value` as JSON. An error message starts with `description`."""
    try:
        return json.dumps(value, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise WhysoError(f"{description} cannot be sent as JSON: {error}.") from None


def read_retry_delay(headers: Mapping[str, str], default: float) -> float:
    """Return the seconds that the server asks to wait."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, min(_MAX_RETRY_AFTER_SECONDS, float(headers[name]) * unit))
    return default


def format_body(content: bytes) -> str:
    """Return the start of a reply, for an error message."""
    prefix = content[: _MAX_BYTES_PER_CHARACTER * _MAX_QUOTED_CHARACTERS]
    return format_value(prefix.decode(errors="replace"), _MAX_QUOTED_CHARACTERS)
