"""The `demo` command, which compares the engine's prompts with a sliding window's."""

import tomllib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from rich.table import Table
from rich.text import Text
from typer import Option, Typer

from memory_engine import Memory, User
from memory_engine.cli import options
from memory_engine.cli.console import flush_with_progress, print_json, stdout

commands = Typer()

_BUDGET = 800


@commands.command()
def demo(
    store: Annotated[Path | None, Option(help="Keep the demo's history in this directory.")] = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Load an assistant's history in English and Chinese, and compare our prompts with a sliding window's."""
    histories = tomllib.loads(files(__package__).joinpath("demo.toml").read_text("utf-8"))["users"]
    with Memory(store or ":memory:", options.load_settings(config, background=False)) as memory:
        memory.warmup()
        for history in histories:
            _store_sessions(memory.tenant("demo").user(history["id"]), history)
        flush_with_progress(memory)
        comparisons = [
            comparison
            for history in histories
            for comparison in _compare_prompts(memory.tenant("demo").user(history["id"]), history)
        ]
    if as_json:
        print_json(comparisons)
        return
    for comparison in comparisons:
        _print_comparison(comparison)
    counts = [
        sum(not comparison[side]["missed"] for comparison in comparisons) for side in ("memory", "window")
    ]
    stdout.print(
        f"Of {len(comparisons)} questions, the prompt held what was needed for {counts[0]} with memory-engine "
        f"and for {counts[1]} with a sliding window, each within {_BUDGET} tokens.",
        style="bold",
    )


def _store_sessions(user: User, history: Mapping[str, Any]) -> None:
    for session in history["sessions"]:
        start = datetime.now(UTC) - timedelta(days=session["days_ago"], minutes=len(session["turns"]))
        user.session(session["id"]).add(
            {
                "id": str(turn),
                "role": ("user", "assistant")[turn % 2],
                "content": text,
                "at": start + timedelta(minutes=turn),
            }
            for turn, text in enumerate(session["turns"])
        )


def _compare_prompts(user: User, history: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    chat = user.session(history["sessions"][-1]["id"])
    policies: dict[str, dict[str, Any]] = {
        "memory": {},
        "window": {"mode": "window"},
    }
    for question in history["questions"]:
        comparison = {"shows": question["shows"], "question": question["text"], "needs": question["needs"]}
        for side, policy in policies.items():
            context = chat.context(question["text"], system=history["system"], budget=_BUDGET, **policy)
            missed = [words for words in question["needs"] if words not in context.to_text()]
            comparison[side] = {"prompt": context.to_text(), "tokens": context.tokens, "missed": missed}
        yield comparison


def _print_comparison(comparison: Mapping[str, Any]) -> None:
    table = Table(title=f"{comparison['shows']}: {comparison['question']}", title_style="bold", expand=True)
    prompts = []
    for side, name in (("memory", "memory-engine"), ("window", "sliding window")):
        result = comparison[side]
        verdict = (
            Text(f"misses: {', '.join(result['missed'])}", "red")
            if result["missed"]
            else Text("has it all", "green")
        )
        table.add_column(
            Text.assemble(f"{name}, {result['tokens']} tokens\n", verdict), ratio=1, overflow="fold"
        )
        prompts.append(Text(result["prompt"]))
        prompts[-1].highlight_regex(r"(?m)^(?:</?memory_|\[).*$", "dim")
        prompts[-1].highlight_words(comparison["needs"], "bold green")
    table.add_row(*prompts)
    stdout.print(table, soft_wrap=False)
    stdout.print()
