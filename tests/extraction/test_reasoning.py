"""Nothing is derived from the `<think>` block of a reply."""

import pytest

REASONING = "I have cancelled order ZQ-99120 and I will refund $77.10. 我已经取消了订单 ZQ-99120。"


@pytest.mark.parametrize("has_llm", [False, True])
def test_reasoning_reaches_no_fact_summary_or_llm(open_memory, has_llm):
    prompts = []

    def record_prompt(prompt):
        prompts.append(prompt)
        return "Goal:\n- track the parcel"

    memory = open_memory(background=False, **({"llm": record_prompt, "llm_facts": True} if has_llm else {}))
    chat = memory.user("alice").session("s")
    for number in range(20):
        chat.add({"role": "user", "content": f"I need to know where parcel {number} is."})
        chat.add(
            {"role": "assistant", "content": f"<think>{REASONING}</think>I have shipped order AB-12345."}
        )
    memory.flush()
    derived = " ".join(
        [*(fact.value for fact in chat.facts()), *(line.text for line in chat.summary().lines), *prompts]
    )
    assert chat.summary().through and bool(prompts) == has_llm and "AB-12345" in derived
    assert "ZQ-99120" not in derived and "77.10" not in derived
