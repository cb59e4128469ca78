"""Benchmark setups: the engine with specific settings, or a baseline."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from memory_engine.core.errors import InputError
from memory_engine.core.settings import Settings
from memory_engine.models.embedder import EmbedFunction

PipelineName = Literal["engine", "bm25", "textbook"]

_SIGNALS = ("keywords", "neighbours", "time", "speaker", "history", "updates")
_MODES = ("stateless", "full", "window", "summary", "retrieval")
_BASELINES: dict[str, PipelineName] = {"bm25": "bm25", "textbook": "textbook"}
_PRESETS: dict[str, dict[str, Any]] = {
    "engine": {},
    "no-vectors": {"embedder": None},
    **{f"no-{signal}": {"without_signals": (signal,)} for signal in _SIGNALS},
    "fixed-chunks": {"chunking": "fixed"},
    "cross-encoder": {"reranker": "cross-encoder"},
    **{mode: {"mode": mode} for mode in (*_MODES, "auto")},
}
_PRESET_GROUPS = {
    "baselines": tuple(_BASELINES),
    "ablations": ("no-vectors", *(f"no-{signal}" for signal in _SIGNALS), "fixed-chunks"),
    "modes": _MODES,
}
_SETTING_SEPARATOR = re.compile(r",\s*(?=\w+=)")


@dataclass(frozen=True)
class Setup:
    """One configuration to benchmark.

    Attributes:
        name: The key of the setup's run in the report.
        settings: The engine settings.
        pipeline: The engine, or one of the baselines.
        embedder: A function that overrides `settings.embedder`. Its vectors are not cached.
    """

    name: str = "engine"
    settings: Settings = field(default_factory=Settings)
    pipeline: PipelineName = "engine"
    embedder: EmbedFunction | None = None


def read_setups(names: Iterable[str], settings: Settings | None = None) -> list[Setup]:
    """Build setups from their names.

    Args:
        names: Presets, preset groups, TOML file paths, or overrides such as `threshold=0.3,max_hits=5`.
        settings: The base settings for presets and overrides.

    Returns:
        One setup for each distinct name, with groups expanded.

    Raises:
        InputError: A name is unknown or an override is invalid.
    """
    settings = settings or Settings()
    expanded_names = dict.fromkeys(member for name in names for member in _PRESET_GROUPS.get(name, (name,)))
    return [_build_setup(name, settings) for name in expanded_names]


def _build_setup(name: str, settings: Settings) -> Setup:
    if name in _BASELINES:
        return Setup(name, settings, _BASELINES[name])
    if name in _PRESETS:
        overrides = _PRESETS[name]
        if signals := overrides.get("without_signals"):
            overrides = {"without_signals": settings.without_signals + signals}
        return Setup(name, settings.replace(**overrides))
    if "=" in name:
        return Setup(name, settings.replace(**parse_setting_overrides(name)))
    if name.endswith(".toml"):
        return Setup(name, Settings.from_file(name))
    valid_names = ", ".join([*_PRESET_GROUPS, *_BASELINES, *_PRESETS])
    raise InputError(f"compare: {name!r} is unknown. Use name=value, a .toml file, or one of: {valid_names}.")


def parse_setting_overrides(text: str) -> dict[str, Any]:
    """Parse overrides such as `embedder=none,without_signals=[time,speaker]` into a dict."""
    overrides = {}
    for assignment in _SETTING_SEPARATOR.split(text):
        name, _, value = (part.strip() for part in assignment.partition("="))
        if not value:
            raise InputError(f"{assignment}: expected a setting and its value, such as threshold=0.3.")
        try:
            overrides[name] = None if value.lower() == "none" else yaml.safe_load(value)
        except yaml.YAMLError:
            raise InputError(f"{name}: cannot read {value!r}. Write a list as [a,b].") from None
    return overrides
