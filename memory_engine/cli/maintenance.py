"""The `warmup`, `worker`, `reindex` and `doctor` commands."""

import signal
import threading
from contextlib import suppress
from typing import Annotated

from typer import Exit, Option, Typer

from memory_engine import Memory
from memory_engine.cli import options
from memory_engine.cli.console import flush_with_progress, print_json, stderr, stdout

commands = Typer()


@commands.command()
def warmup(config: options.Config = None) -> None:
    """Download and prepare the models now, for an image or a machine that will be offline."""
    with Memory(
        ":memory:", options.load_settings(config, database_url=None, chroma_url=None, debug=False)
    ) as memory:
        memory.warmup()
    stdout.print("The models are ready.")


@commands.command()
def worker(store: options.Store = options.DEFAULT_STORE, config: options.Config = None) -> None:
    """Embed, summarise and index for other processes, until stopped."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), options.open_store(store, config, background=True):
        stderr.print("Working. Stop with Ctrl-C or SIGTERM.")
        threading.Event().wait()


@commands.command()
def reindex(
    embedder: Annotated[str | None, Option(help="The new model's name or directory.")] = None,
    store: options.Store = options.DEFAULT_STORE,
    config: options.Config = None,
) -> None:
    """Embed everything again, with another model if one is named. The store stays usable."""
    settings = options.load_settings(config)
    if not embedder and "embedder" in settings.model_fields_set:
        embedder = settings.embedder
    with options.open_store(store, config, embedder=None) as memory:
        memory.reindex(embedder or memory.embedder or settings.embedder)
        flush_with_progress(memory)
        stdout.print(f"The store's vectors come from {memory.embedder}.")


@commands.command()
def doctor(
    repair: Annotated[bool, Option(help="Repair data that can be rebuilt from the database.")] = True,
    store: options.Store = options.DEFAULT_STORE,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Check the database against the index. Exits with 1 if a problem remains."""
    with options.open_store(store, config) as memory:
        problems = remaining = memory.doctor(repair=repair)
        if problems and repair:
            flush_with_progress(memory)
            remaining = memory.doctor(repair=False)
    if as_json:
        print_json({"found": problems, "remaining": remaining})
    else:
        lines = [
            f"{'Remains' if problem in remaining else 'Repaired'}: {problem}"
            for problem in dict.fromkeys(problems + remaining)
        ]
        stdout.print("\n".join(lines) or "No problems.")
    raise Exit(1 if remaining else 0)
