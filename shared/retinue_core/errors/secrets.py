"""Keep what a server was given out of what it says back."""

import json
from collections.abc import Iterable
from urllib.parse import quote

from retinue_core.errors.messages import safe_message


def without_secrets(text: str, secrets: dict[str, str], other_variables: Iterable[str] = ()) -> str:
    """A server's words, fit to store. `secrets` maps variables to what the server was given, however short."""
    for variable, secret in secrets.items():
        escaped = json.dumps(secret)[1:-1]
        forms = {secret, escaped, escaped.replace("/", r"\/"), repr(secret)[1:-1], quote(secret, safe="")}
        for form in sorted(filter(None, forms), key=len, reverse=True):
            text = text.replace(form, f"[{variable}]")
    return safe_message(text, other_variables)
