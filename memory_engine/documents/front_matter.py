"""Parsing of YAML and TOML front matter."""

import re
import tomllib
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

_FRONT_MATTER = re.compile(
    r"\s*+(?:---[ \t]*\n(?P<yaml>.{1,20000}?)\n(?:---|\.\.\.)|\+\+\+[ \t]*\n(?P<toml>.{1,20000}?)\n\+\+\+)[ \t]*(?:\n|\Z)",
    re.DOTALL,
)
_CANONICAL_SCALAR = re.compile(
    r"true|false|null|~||-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*[1-9])?", re.IGNORECASE
)


class _FrontMatterLoader(yaml.SafeLoader):
    """Keeps a scalar as a string if conversion would change it, such as `1.10`, `007`, `no` or a date."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and not _CANONICAL_SCALAR.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("Aliases are not supported, because they can expand exponentially.")
        return super().compose_node(parent, index)


def split_front_matter(text: str) -> tuple[str | None, dict[str, Any], str]:
    """Return the title, the other fields and the body. Text that is not a valid mapping stays in the body."""
    if not (match := _FRONT_MATTER.match(text)):
        return None, {}, text
    try:
        parsed = (
            yaml.load(match["yaml"], _FrontMatterLoader) if match["yaml"] else tomllib.loads(match["toml"])
        )
        fields = to_jsonable_python(parsed, inf_nan_mode="strings")
    except yaml.YAMLError, ValueError, RecursionError:
        return None, {}, text
    if not isinstance(fields, dict):
        return None, {}, text
    title_key = next((key for key in fields if key.lower() == "title"), None)
    title = (
        str(fields.pop(title_key)).strip() if isinstance(fields.get(title_key), str | int | float) else None
    )
    return title, fields, text[match.end() :]
