"""Field types that several parts of the pool file share."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from modi.request import Integer


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.query
        )
    except ValueError:  # its message quotes a part of the address, which may be a password
        is_valid = False
    if not is_valid:
        raise ValueError("must be an address such as http://127.0.0.1:8000/v1")
    if parts.username:
        raise ValueError("must not hold credentials, which would show in logs; use api_key")
    return url.rstrip("/")


def _header_safe(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", secret.get_secret_value()):
        raise ValueError("must be printable ASCII with no spaces, and not empty")
    return secret


Url = Annotated[str, AfterValidator(_http_url)]
Urls = Annotated[list[Url], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Secret = Annotated[SecretStr, AfterValidator(_header_safe)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Count = Annotated[Integer, Field(ge=1)]
