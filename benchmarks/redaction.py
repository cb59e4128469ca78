"""Redaction rates on generated values: sensitive values removed, and plain ids preserved.

Run: python benchmarks/redaction.py
"""

import random
import string
from collections.abc import Callable
from urllib.parse import quote

from stdnum import luhn

from memory_engine.extraction.redaction import PRESETS, redact

_ORDER_TEMPLATES = (
    "Use this for this order: {}",
    "order: {}",
    "Please charge my order, {}, thanks",
    "For the booking: {} (mine)",
    "What I used for the reservation is {}.",
    '{{"order": "{}"}}',
    "这个订单：{}",
    "这笔订单，{}，麻烦了",
)
_PLAIN_TEMPLATES = (
    "Here it is: {}",
    "{}",
    "name\t{}\tactive",
    "用这个{}就行",
    "https://shop.test/?q={}&page=2",
)
_KEY_TEMPLATES = (
    '{{"api_key": ["{}"]}}',
    '{{"apiKeys": ["0000aaaa1111bbbb2222", "{}"]}}',
    '{{\n  "access_token": [\n    "{}"\n  ]\n}}',
    "api_keys:\n  - {}",
    "secrets = ['{}']",
    "<token>{}</token>",
    "密钥是：[{}]",
)
_ID_TEMPLATES = (
    "customer_id: {}",
    '{{"customer_id": "{}"}}',
    '{{"userId": {}}}',
    '{{"order_ids": [1234567, {}]}}',
    "https://example.org/?item_id={}",
    "My customer ID is {}.",
    "Order {} has not arrived.",
    "tracking number {}",
    "Invoice no. {} is overdue",
    "member number: {}",
    "客户编号{}",
    "订单号是{}，帮我查一下",
    "用户ID：{}",
    "我的工号为{}",
)


def _generate_digits(generator: random.Random, length: int) -> str:
    return "".join(generator.choices(string.digits, k=length))


def _generate_card(generator: random.Random, separators: tuple[str, ...]) -> str:
    digits = generator.choice(("4", "51", "62")).ljust(2, "1") + _generate_digits(generator, 13)
    digits += luhn.calc_check_digit(digits)
    return generator.choice(separators).join(digits[start : start + 4] for start in range(0, 16, 4))


def _generate_phone(generator: random.Random) -> str:
    layout = generator.choice(
        (
            "415-55#-####",
            "(212) 73#-####",
            "+1 646 28# ####",
            "+44 20 7946 ####",
            "138########",
            "186 #### ####",
        )
    )
    return "".join(generator.choice(string.digits) if symbol == "#" else symbol for symbol in layout)


def _generate_escaped_email(generator: random.Random) -> str:
    name = "".join(generator.choices(string.ascii_lowercase, k=6))
    return name + generator.choice(("%40", "%2540", "&#64;", "\\u0040")) + "example.org"


def measure_rates(sample_count: int) -> dict[str, float]:
    """Return the fraction of correct results by kind, with `sample_count` values per template."""
    generator = random.Random(0)
    sensitive: dict[str, tuple[tuple[str, ...], Callable[[], str]]] = {
        "card after an order word": (_ORDER_TEMPLATES, lambda: _generate_card(generator, ("", " ", "-"))),
        "phone after an order word": (_ORDER_TEMPLATES, lambda: _generate_phone(generator)),
        "card with other separators": (
            _PLAIN_TEMPLATES,
            lambda: _generate_card(generator, ("\t", "\t\t", "\n", "\u3000", "%20", "+", "\\t")),
        ),
        "escaped email": (_PLAIN_TEMPLATES, lambda: _generate_escaped_email(generator)),
        "escaped phone": (_PLAIN_TEMPLATES, lambda: quote(_generate_phone(generator))),
        "key in a list": (_KEY_TEMPLATES, lambda: f"{generator.getrandbits(128):032x}"),
    }
    rates = {}
    for kind, (templates, generate_value) in sensitive.items():
        cases = [(template, generate_value()) for template in templates * sample_count]
        redacted_count = sum(
            not any(part in redact(template.format(value), PRESETS) for part in (value[:6], value[-6:]))
            for template, value in cases
        )
        rates[f"redacted: {kind}"] = redacted_count / len(cases)
    for length in (10, 11, 16, 18):
        texts = [
            template.format(_generate_digits(generator, length)) for template in _ID_TEMPLATES * sample_count
        ]
        preserved_count = sum(redact(text, PRESETS) == text for text in texts)
        rates[f"preserved: labelled id of {length} digits"] = preserved_count / len(texts)
    return rates


if __name__ == "__main__":
    for name, rate in measure_rates(sample_count=100).items():
        print(f"{name:45} {rate:.3f}")
