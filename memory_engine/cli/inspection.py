"""The `replay` and `stats` commands."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from memory_engine import InputError, Memory, Policy, Stats
from memory_engine.cli import options
from memory_engine.cli.console import create_progress_bar, print_json, print_table, sanitize_text, stdout
from memory_engine.core.errors import as_input_error
from memory_engine.evaluation.prefix_reuse import measure_prefix_reuse
from memory_engine.evaluation.replay import Comparison, Recording, Replay
from memory_engine.evaluation.usage import Usage, iter_sessions, measure_usage

commands = Typer()

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@commands.command()
def replay(
    files: Annotated[
        list[Path] | None, Argument(help="Recordings to compare against, in place of the session's own.")
    ] = None,
    session: options.SessionId = "default",
    policy: Annotated[
        list[str] | None,
        Option(
            help="A mode, or a policy as JSON. Once: compare it with the session's. Twice: compare the two."
        ),
    ] = None,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: options.UserId = "default",
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Build each turn's prompt again, under two policies or against its recording. Exits with 1 on a difference."""
    policies = [_parse_policy(policy_text) for policy_text in policy or ()]
    if len(policies) > 2 or (policies and files):
        raise InputError("--policy: pass it at most twice, and not together with recording files.")
    recordings = [Recording.from_file(file) for file in files or ()]
    with options.open_store(store, config) as memory, create_progress_bar() as progress:
        if recordings:
            replayed = _compare_with_recordings(memory, recordings)
        elif policies:
            replayed = Replay(memory, user, session, tenant=tenant).between(*[Policy(), *policies][-2:])
        else:
            replayed = Replay(memory, user, session, tenant=tenant).against()
        comparisons = list(progress.track(replayed, description="Replaying"))
    differences = [comparison for comparison in comparisons if comparison.differs]
    if as_json:
        print_json(list(map(_serialize_comparison, comparisons, [None, *comparisons], strict=False)))
    else:
        for comparison in differences:
            stdout.print(f"Turn {comparison.turn}", style="bold")
            for line in comparison.diff():
                stdout.print(sanitize_text(line), style=_DIFF_STYLES.get(line[0]))
        stdout.print(f"{len(differences)} of {len(comparisons)} prompts differ.")
        before = measure_prefix_reuse(comparison.before for comparison in comparisons)
        after = measure_prefix_reuse(comparison.after for comparison in comparisons)
        stdout.print(
            f"Bytes that repeat the previous prompt's start: {before:.0%} before, {after:.0%} after."
        )
    raise Exit(1 if differences else 0)


def _serialize_comparison(comparison: Comparison, previous: Comparison | None) -> dict[str, object]:
    repeated_shares = {
        f"repeated_{side}": previous
        and measure_prefix_reuse([getattr(previous, side), getattr(comparison, side)])
        for side in ("before", "after")
    }
    return asdict(comparison) | {"diff": comparison.diff()} | repeated_shares


def _parse_policy(policy_text: str) -> Policy:
    with as_input_error("--policy "):
        return Policy.model_validate_json(
            policy_text if "{" in policy_text else json.dumps({"mode": policy_text})
        )


def _compare_with_recordings(memory: Memory, recordings: list[Recording]) -> Iterator[Comparison]:
    def get_ids(recording: Recording) -> tuple[str, str, str]:
        return recording.tenant, recording.user, recording.session

    for (tenant, user, session), session_recordings in groupby(sorted(recordings, key=get_ids), get_ids):
        yield from Replay(memory, user, session, tenant=tenant).against(session_recordings)


@commands.command()
def stats(
    questions: Annotated[int, Option(min=0, help="How many stored questions to search with.")] = 100,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.OptionalTenantId = None,
    user: options.OptionalUserId = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Show sizes, trims, indexing lag and how far back recall reaches, and suggest a window size."""
    tenant = tenant or (user and "default")
    with options.open_store(store, config) as memory:
        tenant_handle = memory.tenant(tenant) if tenant else None
        sizes = (tenant_handle.user(user) if tenant_handle and user else tenant_handle or memory).stats()
        usage = measure_usage(list(iter_sessions(memory, tenant, user)), questions)
    if as_json:
        reach = {name: reach._asdict() for name, reach in usage.reach.items()}
        suggested = usage.suggested_window and usage.suggested_window._asdict()
        print_json(
            asdict(sizes) | {"sample": asdict(usage) | {"reach": reach}, "suggested_window": suggested}
        )
    else:
        _print_stats(sizes, usage)


def _print_stats(sizes: Stats, usage: Usage) -> None:
    print_table(
        ["Store", ""], [(name.replace("_", " "), f"{value:,.0f}") for name, value in asdict(sizes).items()]
    )
    stdout.print(
        f"\nIn {usage.trimmed_sessions} of {usage.sessions} sampled sessions, "
        f"{usage.trimmed_messages:,} messages have left the window."
        f"\n{usage.recalls} of {usage.questions} sampled questions recalled an earlier turn of their session."
    )
    if window := usage.suggested_window:
        print_table(
            ["How far back", "Rounds", "Tokens"],
            [(name, *distance) for name, distance in usage.reach.items()],
        )
        stdout.print(
            f"Suggested window: window_rounds = {window.rounds}, or window_tokens = {window.tokens}."
        )
    else:
        stdout.print("That is too few to suggest a window size.")
