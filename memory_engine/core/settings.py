"""Store settings. In order of precedence: arguments, `MEMORY_ENGINE_*` variables, a TOML file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from memory_engine.core.errors import InputError, as_input_error
from memory_engine.core.policy import RegexPattern, RoutingPolicy
from memory_engine.core.times import parse_timezone

DEFAULT_EMBEDDER = "ibm-granite/granite-embedding-97m-multilingual-r2"
DEFAULT_CROSS_ENCODER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
_DATABASE_URL_PATTERN = re.compile(r"postgres(ql)?(\+\w+)?://([^@]*@)?(\[[^]]*]|[^:/?@]*)(:\d+)?([/?].*)?")


def _get_default_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "memory-engine"


class Settings(BaseSettings, RoutingPolicy):
    """The configuration of a store. Every `Policy` field is also a setting, and sets the store's default.

    Raises:
        InputError: An argument or a `MEMORY_ENGINE_*` variable is invalid.
    """

    model_config = SettingsConfigDict(
        frozen=True,
        extra="forbid",
        env_prefix="MEMORY_ENGINE_",
        env_nested_delimiter="__",
        env_parse_none_str="none",
        hide_input_in_errors=True,
    )

    timezone: str = "UTC"

    database_url: SecretStr | None = None
    chroma_url: str | None = Field(default=None, pattern=r"^https?://")
    chroma_headers: dict[str, SecretStr] = Field(default_factory=dict)
    chroma_tenant: str = "default_tenant"
    chroma_database: str = "default_database"
    server_timeout: PositiveFloat = 5

    embedder: str | None = Field(default=DEFAULT_EMBEDDER, min_length=1)
    query_prefix: str | None = None
    passage_prefix: str | None = None
    reranker: str | None = None
    runtime: Literal["auto", "sentence-transformers"] = "auto"
    threads: PositiveInt = min(4, os.cpu_count() or 1)
    model_cache: Path = Field(default_factory=_get_default_cache_directory)
    tokenizer: str | None = None

    llm_url: str | None = None
    llm_model: str | None = None
    llm_api_key: SecretStr | None = None
    llm_timeout: PositiveFloat = 30
    llm_input_tokens: int = Field(default=3000, ge=100)
    llm_facts: bool = False
    fact_patterns: dict[str, RegexPattern] = Field(default_factory=dict)

    chunking: Literal["semantic", "fixed"] = "semantic"
    chunk_bytes: PositiveInt = 1000
    chunk_pause: PositiveFloat = 1800
    without_signals: tuple[
        Literal["keywords", "neighbours", "time", "speaker", "history", "updates"], ...
    ] = ()

    vector_search: Literal["auto", "chroma", "exact"] = "auto"
    cache_bytes: int = Field(default=512_000_000, ge=0)
    cache_idle: PositiveFloat = 900
    background: bool = True
    debug: bool = False

    @field_validator("embedder", mode="before")
    @classmethod
    def _resolve_embedder_directory(cls, value: object) -> object:
        is_directory = isinstance(value, Path) or (isinstance(value, str) and value and Path(value).is_dir())
        return str(Path(str(value)).resolve()) if is_directory else value

    @field_validator("database_url")
    @classmethod
    def _check_database_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not _DATABASE_URL_PATTERN.fullmatch(url.get_secret_value()):
            raise ValueError("expected postgresql://user:password@host/name. For SQLite, pass a directory")
        return url

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        parse_timezone(name)
        return name

    @model_validator(mode="after")
    def _check_llm_endpoint(self) -> Self:
        if bool(self.llm_url) != bool(self.llm_model):
            raise ValueError("llm_url and llm_model must be set together, but only one is set")
        return self

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Load settings from a TOML file.

        Args:
            path: A UTF-8 TOML file. Environment variables take precedence over it.
            **overrides: Settings that take precedence over both.

        Raises:
            InputError: The file cannot be read, or a setting is invalid.
        """
        try:
            file_values = tomllib.loads(Path(path).read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: cannot read settings as UTF-8 TOML: {error}") from None
        with as_input_error(f"{path}: "):
            return cls(**(file_values | cls().model_dump(exclude_unset=True) | overrides))

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied. Raise `InputError` if a value is invalid."""
        return type(self)(**({name: getattr(self, name) for name in self.model_fields_set} | changes))
