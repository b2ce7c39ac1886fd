"""What lint makes of a model's provider, settings and headers."""

import json

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.project import models
from retinue_core.project.loader import load_project

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.


@pytest.fixture
def load(tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents" / "a.yaml").write_text("prompt: Help.")

    def load(provider, fields):
        (tmp_path / "retinue.yaml").write_text(f"models: {{default: {{provider: {provider}, model: m, {fields}}}}}")
        return load_project(tmp_path)

    return load


@pytest.mark.parametrize(
    ("provider", "settings"),
    [
        ("openai", "{thinking: high, openai_reasoning_summary: auto, top_p: 1, extra_headers: {X-Team: ours}}"),
        ("anthropic", "{anthropic_thinking: {type: enabled, budget_tokens: 2048}, anthropic_betas: [a], cache: 1h}"),
        ("openrouter", "{openrouter_provider: {order: [a]}, extra_body: {reasoning: {max_tokens: 2000}}}"),
        (
            "vllm",
            "{thinking: false, stop_sequences: [END], extra_body: {chat_template_kwargs: {enable_thinking: true}}}",
        ),
        ("google", "{google_thinking_config: {thinking_budget: 512}, seed: 1}"),
        ("bedrock", "{bedrock_guardrail_config: {guardrailIdentifier: g, guardrailVersion: '1'}}"),
    ],
)
def test_a_providers_own_settings_are_taken(load, provider, settings):
    model = load(provider, f"settings: {settings}").catalog.models["default"]
    assert all(name in settings for name in json.loads(model.settings)) and hash(model)


def test_settings_that_are_fields_here_become_those_fields(load):
    project = load("openai", "settings: {max_tokens: 50, temperature: 0.5, timeout: 30}, headers_env: {X-Key: GATE}")
    model = project.catalog.models["default"]
    assert (model.max_tokens, model.temperature, model.timeout, model.settings) == (50, 0.5, 30, "")
    assert model.headers_env == (("X-Key", "GATE"),)


@pytest.mark.parametrize(
    ("provider", "fields", "said"),
    [
        ("gogle", "", "Did you mean 'google'"),
        ("litellm", "", "needs an address"),
        ("openai", "settings: {thinkng: high}", "settings.thinkng: Unknown setting. Did you mean 'thinking'"),
        ("openai", "settings: {anthropic_effort: low}", "Unknown setting"),
        ("openai", "settings: {thinking: lots}", "'minimal', 'low'"),
        ("openai", "settings: {top_p: high}", "valid number"),
        ("openai", "settings: [thinking]", "mapping"),
        ("openai", "settings: {extra_body: 3}", "not a value"),
        ("anthropic", "settings: {anthropic_thinking: {type: enabled, budget: 2048}}", "no key 'budget'"),
        ("anthropic", "settings: {seed: 1}", "would ignore"),
        ("google", "settings: {extra_body: {a: 1}}", "would ignore"),
        ("vllm", "settings: {top_k: 20}", "under `extra_body`"),
        ("openai", "max_tokens: 5, settings: {max_tokens: 6}", "set too"),
        ("openai", "settings: {max_retries: 2}", "once"),
        ("openai", "settings: {openai_previous_response_id: auto}", "no budget can reserve"),
        ("vllm", "settings: {extra_body: {max_completion_tokens: 99999}}", "length of an answer"),
        ("vllm", "settings: {extra_body: {n: 4}}", "length of an answer"),
        ("ollama", "settings: {extra_body: {options: {num_predict: -1}}}", "length of an answer"),
        ("vllm", "settings: {extra_body: {messages: []}}", "itself"),
        ("vllm", "settings: {extra_body: {api_key: hunter2}}", "secret"),
        ("openai", "settings: {extra_headers: {Helicone-Auth: hunter2}}", "`headers_env`"),
        ("openai", 'settings: {extra_headers: {X-A: "a\\nb"}}', "one line"),
        ("openai", "headers_env: {X-Key: hunter2}", "never its value"),
        ("openai", "headers_env: {X Key: A}", "no space"),
        ("openai", "headers_env: {X-Key: A, x-key: B}", "already"),
        ("cohere", "headers_env: {X-Key: A}", "cannot send"),
        ("bedrock", "base_url: 'http://127.0.0.1/?a=1'", "no query"),
    ],
)
def test_a_mistake_is_named_and_repeats_no_secret(load, provider, fields, said):
    with pytest.raises(InvalidDefinitions) as caught:
        load(provider, fields)
    [mistake] = map(str, caught.value.mistakes)
    assert said in mistake and "hunter2" not in mistake


def test_a_missing_extra_is_a_warning(load, monkeypatch):
    assert not load("google", "").warnings
    monkeypatch.setitem(models.PACKAGES, "google", "not-installed-here")
    [warning] = load("google", "").warnings
    assert "retinue[google]" in str(warning)
