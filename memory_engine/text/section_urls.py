"""Links to the section or page of a document that a hit is in."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote


def build_section_url(source: str | None, location: Mapping[str, Any]) -> str | None:
    """Return `source` with the fragment or page number in `location`, or None if it is not an HTTP URL."""
    if not source or not source.startswith(("https://", "http://")):
        return None
    if "#" not in source and (fragment := location.get("fragment")):
        return f"{source}#{quote(fragment)}"
    return f"{source}#page={location['page']}" if "#" not in source and location["page"] else source
