"""Operations on providers' content blocks that both renderers use."""

import copy
from collections.abc import Mapping
from typing import Any

from memory_engine.context.origin import CLIENT_KEYS

type Json = dict[str, Any]


def copy_block(block: Mapping[str, Any], *excluded_keys: str) -> Json:
    """Return a deep copy of `block`, without `excluded_keys` and the keys that client libraries add."""
    return {
        key: copy.deepcopy(value)
        for key, value in block.items()
        if key not in CLIENT_KEYS and key not in excluded_keys
    }


def get_media_url(block: Mapping[str, Any]) -> str | None:
    """Return the URL or data URL of an OpenAI, Anthropic, Responses or LangChain media block."""
    match block:
        case (
            {"image_url": {"url": str(url)} | str(url)}
            | {"file": {"file_data": str(url)}}
            | {"file_data": str(url)}
            | {"source": {"type": "url", "url": str(url)}}
            | {"url": str(url)}
        ):
            return url
        case (
            {"source": {"type": "base64", "media_type": str(media_type), "data": str(data)}}
            | {"mime_type": str(media_type), "base64": str(data)}
            | {"mime_type": str(media_type), "data": str(data)}
        ):
            return f"data:{media_type};base64,{data}"
    return None
