import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue import RetinueError, Violation
from retinue_core.missions.guardrails import GuardrailResult, built_in_guardrail, enforce
from retinue_core.missions.templates import as_text


def guard(name, value, action="sanitize"):
    return enforce(name, built_in_guardrail(name)(value), value, action)


@pytest.mark.parametrize(
    ("name", "value", "sanitized"),
    [
        ("pii", "Write to 'zoë.b+x@mail.example.org'.", "Write to '[EMAIL]'."),
        ("pii", "请联系a@example.com谢谢", "请联系[EMAIL]谢谢"),
        ("pii", "Call (202) 555-0143, 202-555-0143 or +44 20 7946 0958.", "Call [PHONE], [PHONE] or [PHONE]."),
        ("pii", "4111 1111 1111 1111 12/30, SSN 123-45-6789", "[CARD] 12/30, SSN [SSN]"),
        ("pii", "Pay GB82 WEST 1234 5698 7654 32 today", "Pay [IBAN] today"),
        ("pii", "IBAN BE68 5390 0754 7034 BIC GKCCBEBB", "IBAN [IBAN] BIC GKCCBEBB"),
        ("pii", "IBANBE68539007547034BIC, BE68 5390 0754 7034 2500 EUR", "IBAN[IBAN]BIC, [IBAN] 2500 EUR"),
        ("pii", "FY24 BE68 5390 0754 7034 GB82 WEST 1234 5698 7654 32", "FY24 [IBAN] [IBAN]"),
        ("pii", "MA64 0115 1900 0001 2050 0053 4921 Today", "[IBAN] Today"),  # Morocco is not in the registry.
        ("pii", "2025 4111 1111 1111 1111 1230, 3782-822463-10005 1234", "2025 [CARD] 1230, [CARD] 1234"),
        ("pii", "2010 4111 1111 1111 1111", "[CARD]"),  # Its first four groups pass the checksum too.
        ("pii", {"rows": [{"card": 4111111111111111, "n": 1}]}, {"rows": [{"card": "[CARD]", "n": 1}]}),
        ("pii", {"a@example.com": 1, "b@example.com": 2}, {"[EMAIL]": 1, "[EMAIL] 2": 2}),
        ("secrets", f"Use sk-{'a1' * 12} or AKIA{'X' * 16}", "Use [API_KEY] or [API_KEY]"),
        ("secrets", f"Authorization: Bearer {'t' * 20}", "Authorization: Bearer [TOKEN]"),
        ("secrets", "postgres://app:not-real@db/x", "postgres://app:[PASSWORD]@db/x"),
        ("secrets", 'DB_PASSWORD="not-real" next', 'DB_PASSWORD="[SECRET]" next'),
        ("secrets", "a -----BEGIN RSA PRIVATE KEY-----\nxx\n-----END RSA PRIVATE KEY----- b", "a [PRIVATE_KEY] b"),
        ("secrets", {"db": {"apiKey": "x", "user": "app"}}, {"db": {"apiKey": "[SECRET]", "user": "app"}}),
        ("length:5", "abcdefgh", "abcd…"),
        ("length:24", {"id": "ab", "t": "x" * 99}, {"id": "ab", "t": "xxxxx…"}),
    ],
)
def test_what_is_found_and_how_it_is_sanitized(name, value, sanitized):
    assert guard(name, value).value == sanitized
    assert guard(name, sanitized) == GuardrailResult(sanitized)


@pytest.mark.parametrize("name", ["pii", "secrets", "length"])
def test_ordinary_values_pass(name):
    text = (
        "On 2024-01-05 10:30, v1.22.333 of pkg@2.0.1 sold 1 234 567 at 0.4111111111111111; a task-force-of-many-words."
    )
    value = [text, "4111 1111 1111 1112", 1700000000000, 2.5, True, None, {"max_tokens": 5, "password": ""}]
    assert guard(name, value, "block") == GuardrailResult(value)


@pytest.mark.parametrize("unit", ["BE68 ", "BE68", "IBANBE68", "4111 ", "4", "+1 ", "a@", "a."])
def test_a_long_run_of_near_misses_is_scanned_to_its_end(unit):
    """A scan that took quadratic time would meet pytest's timeout."""
    text = unit * (200_000 // len(unit))
    assert guard("pii", f"{text}, BE68 5390 0754 7034 BIC").value.endswith(", [IBAN] BIC")


def test_each_action_and_no_reason_quotes_the_value():
    warned = guard("pii", "a@example.com", "warn")
    assert warned == GuardrailResult("a@example.com", "The guardrail 'pii' objects: It holds personal data (EMAIL).")
    with pytest.raises(RetinueError, match=r"blocked a value: It holds personal data \(EMAIL\).$"):
        guard("pii", "a@example.com", "block")
    with pytest.raises(RetinueError, match="cannot sanitize"):
        guard("length:5", list(range(99)))


def test_what_a_projects_guardrail_may_return():
    assert enforce("tone", True, 1, "block") == enforce("tone", None, 1, "block") == GuardrailResult(1)
    assert "Rude" in enforce("tone", "Rude", 1, "warn").warning
    assert enforce("tone", Violation("Rude", sanitized=None), 1, "sanitize").value is None
    for returned, code in [(False, "blocked"), ("Rude", "blocked"), ([], "invalid")]:
        with pytest.raises(RetinueError) as caught:
            enforce("tone", returned, 1, "sanitize")
        assert caught.value.code == code


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**60), 2**60) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=100)
@given(JSON)
def test_any_value_is_sanitized_or_blocked(value):
    assert "a@example.com" not in json.dumps(guard("pii", [value, {"to": "a@example.com"}]).value)
    try:
        assert len(as_text(guard("length:30", value).value)) <= 30
    except RetinueError as error:
        assert (error.code, isinstance(value, str)) == ("blocked", False)
