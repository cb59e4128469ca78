"""Policy resolution: layers, rollouts and tags."""

import pytest

from memory_engine import InputError, Policy, Rollout
from tests.support.messages import make_small_talk, make_user_message


def test_policy_layer_overrides_only_set_fields(open_memory):
    acme = open_memory(mode="window", budget=900).tenant("acme")
    chat = acme.user("alice").session("chat")

    def resolve_policy(**options):
        context = chat.context("Hi", **options)
        return context.mode, context.budget, context.policy

    assert resolve_policy() == ("window", 900, "window")
    acme.configure(mode="summary", name="support")
    assert resolve_policy() == ("summary", 900, "support")
    chat.configure(budget=700)
    assert resolve_policy() == ("summary", 700, "support")
    assert resolve_policy(mode="full") == ("full", 700, "full")
    assert resolve_policy(policy=Policy(name="trial", context_size=4096)) == ("summary", 3072, "trial")
    chat.configure(budget=None)
    acme.configure(mode=None, name=None)
    assert resolve_policy() == ("window", 900, "window")


def test_tenant_policy_is_persisted(open_memory):
    open_memory("store").tenant("acme").configure(mode="stateless")
    other = open_memory("store")
    assert other.tenant("acme").user("alice").session("chat").policy().mode == "stateless"
    assert other.user("alice").session("chat").policy().mode == "retrieval"


def test_mode_switch_requires_no_migration(memory, chat):
    chat.configure(mode="stateless")
    chat.add([make_user_message("I want to return a kettle."), *make_small_talk(40)])
    memory.flush()
    chat.configure(mode="summary")
    assert "kettle" in chat.context("Hi", budget=400).summary


def test_rollout_is_deterministic_and_monotonic(open_memory):
    def get_enrolled_sessions(share):
        alice = open_memory(rollout=Rollout(share=share, policy=Policy(name="trial", mode="window"))).user(
            "alice"
        )
        return {n for n in range(600) if alice.session(str(n)).policy().name == "trial"}

    enrolled = get_enrolled_sessions(0.05)
    assert 15 < len(enrolled) < 45
    assert enrolled == get_enrolled_sessions(0.05) < get_enrolled_sessions(0.2)


def test_context_reports_rollout_policy(memory, chat):
    memory.tenant("default").configure(rollout={"share": 1, "policy": {"budget": 500}})
    context = chat.context("Hi")
    assert (context.policy, context.budget) == ("rollout", 500)


def test_tags_filter_search_and_select_policy(memory, chat):
    memory.tenant("default").configure(
        by_tag={"sensitive": {"mode": "stateless"}}, exclude_tags=["sensitive"]
    )
    alice = memory.user("alice")
    clinic = alice.session("clinic")
    clinic.add(make_user_message("The biopsy came back clear."))
    clinic.configure(mode="full")
    clinic.tag("sensitive", "stage:done")
    assert (clinic.context("Hi").mode, clinic.context("Hi").policy) == ("stateless", "tag:sensitive")
    assert not chat.context("Was the biopsy clear?").hits and not alice.search("biopsy")
    assert alice.search("biopsy", tags="sensitive")
    clinic.untag("sensitive")
    assert clinic.info().tags == {"stage:done"} and chat.context("Was the biopsy clear?").hits


@pytest.mark.parametrize("changes", [{"mode": "all"}, {"budgte": 5}, {"rollout": {"share": 5, "policy": {}}}])
def test_invalid_policy_is_rejected_and_not_stored(memory, chat, changes):
    for handle in (memory.tenant("default"), chat):
        with pytest.raises(InputError, match=next(iter(changes))):
            handle.configure(**changes)
    assert memory.tenants() == []
