"""The options that commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from memory_engine import InputError, Memory, Settings
from memory_engine.core.errors import as_input_error

DEFAULT_STORE = Path("memory")

Store = Annotated[Path, Option(envvar="MEMORY_ENGINE_STORE", help="The store's directory.")]
Config = Annotated[Path | None, Option(envvar="MEMORY_ENGINE_CONFIG", help="A TOML file of settings.")]
TenantId = Annotated[str, Option("--tenant", help="The tenant.")]
UserId = Annotated[str, Option("--user", help="The user.")]
SessionId = Annotated[str, Option("--session", help="The session.")]
OptionalTenantId = Annotated[str | None, Option("--tenant", help="Only this tenant.")]
OptionalUserId = Annotated[str | None, Option("--user", help="Only this user.")]
OptionalSessionId = Annotated[str | None, Option("--session", help="Only this session.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Timezone = Annotated[str | None, Option(help="An IANA time zone, such as Asia/Shanghai.")]


def load_settings(config: Path | None, **overrides: Any) -> Settings:
    if config:
        return Settings.from_file(config, **overrides)
    with as_input_error():
        return Settings(**overrides)


def open_store(store: Path, config: Path | None, *, create: bool = False, **overrides: Any) -> Memory:
    """Open the store. Unless `create` is set, a missing store is an error, which catches a mistyped path."""
    settings = load_settings(config, **({"background": False} | overrides))
    if not settings.background and "vector_search" not in settings.model_fields_set:
        # Starting Chroma would take a third of the time of a search.
        settings = settings.model_copy(update={"vector_search": "exact"})
    if not (create or settings.database_url or Memory.exists(store)):
        raise InputError(
            f"--store: there is no store in {store}. Pass its directory, or create one with add or import."
        )
    return Memory(store, settings)
