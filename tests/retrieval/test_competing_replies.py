"""A user's statement competes with many assistant replies that are nearer to the query."""

from itertools import product

import pytest

from tests.support.messages import make_assistant_message, make_user_message

DISHES = ("soup", "curry", "salad", "pasta", "risotto", "stew", "pie", "noodles", "tacos", "pizza")
OCCASIONS = ("tonight", "on a weekday", "for guests", "in winter", "in summer", "on a budget")
STATEMENT = "I can't eat shellfish."
QUESTION = "What should I cook for dinner?"


@pytest.fixture
def alice(open_memory):
    memory = open_memory(real=True, background=False)
    user = memory.user("alice")
    user.session("diet").add(make_user_message(STATEMENT))
    for dish, occasion in product(DISHES, OCCASIONS):
        reply = f"For dinner {occasion}, you could cook {dish}. It is a simple recipe with few ingredients."
        user.session(f"{dish} {occasion}").add(make_assistant_message(reply))
    memory.flush()
    return user


def test_context_holds_the_statement(alice):
    assert STATEMENT in alice.session("new").context(QUESTION).to_text()


@pytest.mark.xfail(reason="the ranker prefers the replies, which share the query's words")
def test_search_ranks_the_statement_in_the_top_twenty(alice):
    assert STATEMENT in [hit.text for hit in alice.search(QUESTION, limit=20, threshold=0)]
