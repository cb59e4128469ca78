"""The commands that run the HTTP service and manage its API keys."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from memory_engine.cli import options
from memory_engine.cli.console import print_json, print_table, stderr, stdout

commands = Typer()
keys = Typer(help="Add, list and revoke the HTTP service's keys.", no_args_is_help=True)
commands.add_typer(keys, name="keys")


@commands.command()
def serve(
    store: options.Store = options.DEFAULT_STORE,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8765,
    workers: Annotated[int, Option(min=1, help="Processes. Each loads the models.")] = 1,
    upstream: Annotated[
        str | None,
        Option(
            envvar="MEMORY_ENGINE_UPSTREAM",
            help="The provider's base URL, for the proxy. Put its key in MEMORY_ENGINE_UPSTREAM_KEY.",
        ),
    ] = None,
    upstream_model: Annotated[
        str | None, Option(help="Use this model, whichever a request asks for.")
    ] = None,
    user_header: Annotated[str | None, Option(help="The proxy takes the user only from this header.")] = None,
    session_header: Annotated[
        str | None, Option(help="The proxy takes the session from this header.")
    ] = None,
    passthrough_model: Annotated[
        list[str] | None, Option(help="Forward this model's requests without memory. Repeatable.")
    ] = None,
    complete_history: Annotated[
        bool, Option("--complete-history", help="Clients always send a chat from its first message.")
    ] = False,
    open_webui: Annotated[
        bool, Option("--open-webui", help="Use Open WebUI's headers, and skip its title and tag requests.")
    ] = False,
    config: options.Config = None,
) -> None:
    """Run the HTTP service, the memory proxy and the inspector."""
    from memory_engine.server import ProxyOptions
    from memory_engine.server.launch import ServerConfig

    proxy_options = ProxyOptions(
        user_header=user_header,
        session_header=session_header,
        passthrough_models=tuple(passthrough_model or ()),
        complete_history=complete_history,
        open_webui=open_webui,
    )
    server_config = ServerConfig.from_options(
        store=store, config=config, upstream=upstream, upstream_model=upstream_model, proxy=proxy_options
    )
    with options.open_store(store, config, create=True) as memory:
        if not memory.keys.has_any_key():
            _, secret = memory.keys.add("default", name="first")
            stdout.print(f'Your key to the tenant "default", shown only this once:\n\n    {secret}\n')
    stdout.print(f"The inspector is at http://{f'[{host}]' if ':' in host else host}:{port}/")
    server_config.run_server(host, port, workers)


@keys.command("add")
def add_key(
    tenant: options.TenantId = "default",
    user: options.OptionalUserId = None,
    read_only: Annotated[bool, Option("--read-only", help="Allow only read requests.")] = False,
    name: Annotated[str, Option(help="A label for the key.")] = "",
    store: options.Store = options.DEFAULT_STORE,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Create a key and print its secret, which cannot be shown again."""
    with options.open_store(store, config, create=True) as memory:
        key, secret = memory.keys.add(tenant, user=user, read_only=read_only, name=name)
    if as_json:
        print_json(asdict(key) | {"secret": secret})
    else:
        stderr.print(f"Created the key {key.id}. Its secret is shown only this once:")
        stdout.print(secret)


@keys.command("list")
def list_keys(
    store: options.Store = options.DEFAULT_STORE,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """List the keys that are valid."""
    with options.open_store(store, config) as memory:
        valid_keys = memory.keys.list()
    if as_json:
        print_json(valid_keys)
    else:
        print_table(
            ["Id", "Name", "Tenant", "User", "Access", "Created"],
            (
                [
                    key.id,
                    key.name,
                    key.tenant,
                    key.user or "(all)",
                    "read" if key.read_only else "write",
                    key.created.date(),
                ]
                for key in valid_keys
            ),
        )


@keys.command("revoke")
def revoke_key(
    id: Annotated[str, Argument(help="The key's id, from `keys list`.")],
    store: options.Store = options.DEFAULT_STORE,
    config: options.Config = None,
) -> None:
    """Revoke a key. Running services refuse it from their next request on."""
    with options.open_store(store, config) as memory:
        memory.keys.revoke(id)
    stdout.print(f"Revoked {id}.")
