"""The `memory-engine` command. Command modules defer slow imports until the command runs."""

import gc
import logging

import typer

from memory_engine.cli import (
    bench,
    conversations,
    demo,
    inspection,
    knowledge,
    maintenance,
    mcp,
    profile,
    serve,
    transfer,
)
from memory_engine.cli.console import stderr
from memory_engine.core.errors import InputError, MemoryEngineError

app = typer.Typer(
    help="Memory for LLM applications: remember conversations, recall them, and build prompts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (demo, conversations, profile, knowledge, transfer, inspection, bench, serve, mcp, maintenance):
    app.add_typer(module.commands)


def main() -> None:
    """Run the command. Exit with 2 on invalid input, and with 1 on any other error."""
    logging.basicConfig(format="%(message)s")
    gc.freeze()  # later collections, including the ones at exit, skip the objects of the imported modules
    try:
        app()
    except (MemoryEngineError, OSError) as error:
        stderr.print(f"Error: {error}", style="red")
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
