"""Construction and inspection of user profiles."""

from datetime import UTC, datetime, timedelta

START_TIME = datetime(2025, 1, 6, 9, tzinfo=UTC)


def add_statements(user, *texts, **fields):
    """Store each text as a user message in its own session `s0`, `s1`, ..., a week after the previous one."""
    for index, text in enumerate(texts, len(user.sessions())):
        message = {"id": "m", "role": "user", "content": text, "at": START_TIME + timedelta(weeks=index)}
        user.session(f"s{index}").add(message | fields)
    return user


def list_profile_texts(user, **options):
    return [entry.text for entry in user.profile.list(**options)]


def build_prompt(user, question, **options):
    return user.session("new").context(question, **{"budget": 2000} | options).to_text()
