"""A session that the policy excludes from recall does not affect another session's facts."""

import pytest

from tests.support.messages import make_small_talk
from tests.support.profiles import add_statements

OLD_PHONE, NEW_PHONE = "415-555-0132", "415-555-0199"


@pytest.mark.parametrize("is_flushed", [False, True])
@pytest.mark.parametrize("options", [{"exclude_tags": ["private"]}, {"recall_from": "session"}])
def test_excluded_session_updates_no_fact(open_memory, options, is_flushed):
    memory = open_memory(embedder=None, background=False)
    user = memory.user("alice")
    add_statements(user, f"My phone number is {OLD_PHONE}.", f"My phone number is {NEW_PHONE}.")
    user.session("s0").add(make_small_talk(40))
    user.session("s1").tag("private")
    if is_flushed:
        memory.flush()

    def build_prompt(**changes):
        options = {"budget": 800, "max_hits": 0, "profile": False} | changes
        return user.session("s0").context("What is my phone number?", **options).to_text()

    filtered_prompt, unfiltered_prompt = build_prompt(**options), build_prompt()
    user.session("s1").forget()
    assert filtered_prompt == build_prompt(**options) != unfiltered_prompt
