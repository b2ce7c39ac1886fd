"""Where a model's API key comes from, and how it is kept out of messages."""

import json
from collections.abc import Iterable
from urllib.parse import quote

from retinue_core.errors.messages import safe_message
from retinue_proto.catalog import Model

# A compatible server is anyone's, so it gets a key only when its entry names one.
_USUAL_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}


def key_variable(model: Model) -> str | None:
    return model.api_key_env or _USUAL_VARIABLES.get(model.provider)


def without_secrets(text: str, secrets: dict[str, str], other_variables: Iterable[str] = ()) -> str:
    """A server's words, fit to store. `secrets` maps variables to what the server was given, however short."""
    for variable, secret in secrets.items():
        escaped = json.dumps(secret)[1:-1]
        forms = {secret, escaped, escaped.replace("/", r"\/"), repr(secret)[1:-1], quote(secret, safe="")}
        for form in sorted(filter(None, forms), key=len, reverse=True):
            text = text.replace(form, f"[{variable}]")
    return safe_message(text, other_variables)
