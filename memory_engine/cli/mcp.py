"""The command that serves one user's memory to an MCP client."""

from typing import Annotated

from typer import Option, Typer

from memory_engine import Memory
from memory_engine.cli import options

commands = Typer()


@commands.command()
def mcp(
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: options.UserId = "default",
    session: options.SessionId = "mcp",
    project: Annotated[
        str | None, Option(help="Serve this project's notes beside the personal ones.")
    ] = None,
    config: options.Config = None,
) -> None:
    """Serve one user's notes, profile and documents to an MCP client, over standard input and output."""
    from memory_engine.integrations.mcp import create_server

    with Memory(store, options.load_settings(config)) as memory:
        create_server(memory.tenant(tenant).user(user), session, project=project).run()
