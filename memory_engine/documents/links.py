"""URLs of synced files, for citations."""

from pathlib import PurePath
from urllib.parse import quote, urlsplit

from memory_engine.core.errors import InputError
from memory_engine.core.validation import check_text

_MAX_URL_CHARS = 2000


def check_base_url(base_url: str) -> str:
    """Return `base_url` if it is empty, or an HTTP URL without credentials or a fragment."""
    try:
        url = urlsplit(check_text("base_url", base_url, _MAX_URL_CHARS))
    except ValueError as error:
        raise InputError(f"base_url: not a valid URL ({error}).") from None
    if base_url and (
        url.scheme not in ("http", "https") or not url.netloc or "@" in url.netloc or "#" in base_url
    ):
        raise InputError("base_url: expected an http or https URL without credentials or a fragment.")
    return base_url


def build_file_url(base_url: str, relative_path: PurePath) -> str:
    """Fill `{path}` or `{stem}` (the path without its suffix) in `base_url`, or else append the path."""
    path, stem = quote(relative_path.as_posix()), quote(relative_path.with_suffix("").as_posix())
    if "{path}" in base_url or "{stem}" in base_url:
        return base_url.replace("{path}", path).replace("{stem}", stem)
    return f"{base_url.rstrip('/')}/{path}"
