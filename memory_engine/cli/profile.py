"""The commands for a user's profile."""

from typing import Annotated

from typer import Argument, Option, Typer

from memory_engine.cli import options
from memory_engine.cli.console import print_json, print_table, stdout

profile = Typer(help="List and delete what was learnt about a user.", no_args_is_help=True)
commands = Typer()
commands.add_typer(profile, name="profile")


@profile.command("list")
def list_entries(
    user: options.UserId,
    include_superseded: Annotated[
        bool, Option("--include-superseded", help="Also list the entries that were replaced.")
    ] = False,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """List a user's instructions, constraints, attributes, preferences and goals, oldest first."""
    with options.open_store(store, config) as memory:
        entries = memory.tenant(tenant).user(user).profile.list(include_superseded=include_superseded)
    if as_json:
        print_json(entries)
    elif entries:
        headings = ("Id", "Date", "Kind", "Text", "Superseded by")[: 4 + include_superseded]
        rows = [
            (item.id, f"{item.at:%Y-%m-%d}", item.kind, item.text, item.superseded_by or "")
            for item in entries
        ]
        print_table(headings, (row[: len(headings)] for row in rows))
    else:
        stdout.print("The profile has no entries.")


@profile.command("delete")
def delete_entry(
    id: Annotated[str, Argument(help="An id that `profile list` prints.")],
    user: options.UserId,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    config: options.Config = None,
) -> None:
    """Permanently delete an entry. Its source message is not changed."""
    with options.open_store(store, config) as memory:
        memory.tenant(tenant).user(user).profile.delete(id)
    stdout.print(f"Deleted {id}.")
