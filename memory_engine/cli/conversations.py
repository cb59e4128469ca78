"""The commands that write, read and forget conversations."""

import json
import sys
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option, Typer

from memory_engine import Hit, InputError
from memory_engine.cli import options
from memory_engine.cli.console import (
    flush_with_progress,
    print_json,
    print_table,
    sanitize_text,
    stderr,
    stdout,
)

commands = Typer()

Now = Annotated[str | None, Option(help='The reference time for relative dates such as "last Tuesday".')]


class Format(StrEnum):
    text = "text"
    openai = "openai"
    anthropic = "anthropic"


@commands.command()
def add(
    text: Annotated[str, Argument(help="The message, or - to read it from standard input.")],
    session: options.SessionId = "default",
    role: Annotated[str, Option(help="user, assistant or system.")] = "user",
    name: Annotated[str | None, Option(help="The speaker's name.")] = None,
    id: Annotated[str | None, Option(help="Your own id for the message.")] = None,
    at: Annotated[str | None, Option(help="The message's time, in ISO 8601.")] = None,
    anchor: Annotated[bool, Option("--anchor", help="Keep it in every prompt.")] = False,
    metadata: Annotated[str | None, Option(help="A JSON object.")] = None,
    timezone: options.Timezone = None,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: options.UserId = "default",
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Store a message."""
    message = {"role": role, "content": sys.stdin.read() if text == "-" else text, "id": id, "at": at}
    message |= {"anchor": anchor, "metadata": parse_json_option("--metadata", metadata)} | (
        {"name": name} if name else {}
    )
    with options.open_store(store, config, create=True) as memory:
        (stored,) = memory.tenant(tenant).user(user).session(session).add(message, timezone=timezone)
        if as_json:
            print_json(stored.to_dict())
        else:
            stdout.print(sanitize_text(f"Stored turn {stored.turn} of session {session} as {stored.id}."))
        flush_with_progress(memory)


@commands.command()
def search(
    query: str,
    session: options.OptionalSessionId = None,
    limit: int = 5,
    threshold: Annotated[float | None, Option(help="The minimum score, from 0 (off) to 1.")] = None,
    since: Annotated[str | None, Option(help="A date or time, in ISO 8601.")] = None,
    until: Annotated[str | None, Option(help="A date or time, in ISO 8601.")] = None,
    where: Annotated[str | None, Option(help='A filter on metadata, such as {"channel": "email"}.')] = None,
    unit: Annotated[str, Option(help="chunk or message.")] = "chunk",
    now: Now = None,
    timezone: options.Timezone = None,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: options.UserId = "default",
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Search a user's conversations."""
    arguments: dict[str, Any] = {
        "limit": limit,
        "threshold": threshold,
        "since": since,
        "until": until,
        "unit": unit,
    }
    with options.open_store(store, config) as memory:
        user_handle = memory.tenant(tenant).user(user)
        scope = user_handle if session is None else user_handle.session(session)
        hits = scope.search(
            query, where=parse_json_option("--where", where), now=now, timezone=timezone, **arguments
        )
    print_hits(hits, hits.degraded, as_json)


@commands.command()
def context(
    query: Annotated[
        str | None, Argument(help="The question. Without one, the stored history continues.")
    ] = None,
    session: options.SessionId = "default",
    system: Annotated[str | None, Option(help="The system prompt.")] = None,
    budget: Annotated[int | None, Option(help="The prompt's token limit.")] = None,
    mode: Annotated[str | None, Option(help="stateless, full, window, summary, retrieval or auto.")] = None,
    layout: Annotated[
        str | None,
        Option(help="chronological, or cache to keep the start of the prompt the same between turns."),
    ] = None,
    format: Annotated[Format, Option(help="The output format.")] = Format.text,
    explain: Annotated[
        bool, Option("--explain", help="Also print why each part was included or dropped.")
    ] = False,
    now: Now = None,
    timezone: options.Timezone = None,
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: options.UserId = "default",
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Build the prompt for a question."""
    arguments: dict[str, Any] = {
        "system": system,
        "budget": budget,
        "mode": mode,
        "layout": layout,
        "now": now,
        "timezone": timezone,
    }
    with options.open_store(store, config) as memory:
        prompt_context = memory.tenant(tenant).user(user).session(session).context(query, **arguments)
    if format is not Format.text:
        print_json(prompt_context.to_openai() if format is Format.openai else prompt_context.to_anthropic())
    elif as_json:
        print_json(prompt_context.to_dict())
    else:
        stdout.print(sanitize_text(prompt_context.to_text()))
    if explain:
        stderr.print(sanitize_text(prompt_context.explain()))


@commands.command()
def sessions(
    store: options.Store = options.DEFAULT_STORE,
    tenant: options.TenantId = "default",
    user: options.OptionalUserId = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """List the sessions of a user, or of all of a tenant's users."""
    with options.open_store(store, config) as memory:
        tenant_handle = memory.tenant(tenant)
        user_sessions = [
            (name, info)
            for name in (tenant_handle.users() if user is None else [user])
            for info in tenant_handle.user(name).sessions()
        ]
    if as_json:
        print_json([{"user": name} | info.to_dict() for name, info in user_sessions])
    elif user_sessions:
        rows = (
            (
                name,
                info.id,
                info.messages,
                info.tokens,
                f"{info.end:%Y-%m-%d %H:%M}" if info.end else "",
                ", ".join(sorted(info.tags)),
            )
            for name, info in user_sessions
        )
        print_table(("user", "session", "messages", "tokens", "last (UTC)", "tags"), rows)
    else:
        stdout.print("No sessions.")


@commands.command()
def forget(
    message: Annotated[str | None, Option(help="Only the message with this id.")] = None,
    session: options.OptionalSessionId = None,
    user: options.OptionalUserId = None,
    tenant: options.OptionalTenantId = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Confirm forgetting a whole tenant.")] = False,
    store: options.Store = options.DEFAULT_STORE,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Permanently delete the narrowest scope given: a message, a session, a user or a tenant."""
    targets = {"message": message, "session": session, "user": user, "tenant": tenant}
    kind = next((kind for kind, value in targets.items() if value is not None), None)
    if kind is None:
        raise InputError("no target given: pass --message, --session, --user or --tenant.")
    if kind == "tenant" and not yes:
        raise InputError(
            f"--tenant alone forgets all of {tenant!r}: every user and document. Add --yes to do that."
        )
    with options.open_store(store, config) as memory:
        tenant_handle = memory.tenant("default" if tenant is None else tenant)
        user_handle = tenant_handle.user("default" if user is None else user)
        session_handle = user_handle.session("default" if session is None else session)
        exists = {
            "tenant": tenant_handle.id in memory.tenants(),
            "user": user_handle.id in tenant_handle.users(),
        }.get(kind, session_handle.info() is not None)
        if message is not None:
            session_handle.forget_message(message)
        elif exists:
            (
                session_handle if kind == "session" else user_handle if kind == "user" else tenant_handle
            ).forget()
        else:
            raise InputError(
                f"--{kind}: there is no {kind} {targets[kind]!r} here, so nothing was forgotten."
            )
        flush_with_progress(memory)
    if as_json:
        print_json({"forgotten": kind, "id": targets[kind]})
    else:
        stdout.print(sanitize_text(f"Forgot the {kind} {targets[kind]}."))


def parse_json_option(option: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{option}: invalid JSON: {error}") from None


def print_hits(hits: list[Hit], degraded: tuple[str, ...], as_json: bool) -> None:
    if as_json:
        print_json([hit.to_dict() for hit in hits])
    elif not hits:
        stdout.print("Nothing relevant.")
    for hit in () if as_json else hits:
        if hit.document is None:
            location = f"session {hit.session} · turns {hit.turns[0]}-{hit.turns[1]} · {hit.start:%Y-%m-%d %H:%M} UTC"
        else:
            location = " › ".join([hit.document, *hit.headings]) + (f" · page {hit.page}" if hit.page else "")
        stdout.print(sanitize_text(f"{hit.score:.2f}  {location}"), style="bold")
        stdout.print(sanitize_text(hit.text.strip()), end="\n\n")
    if degraded:
        stderr.print(f"This search was degraded. Unavailable: {', '.join(degraded)}.")
