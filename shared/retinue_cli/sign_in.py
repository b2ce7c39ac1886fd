"""Gets a sign-in link from the console."""

import httpx2
import msgspec

from retinue_core.config.local import DataDirectory
from retinue_core.config.settings import Settings
from retinue_proto import limits
from retinue_proto.api import ErrorReply
from retinue_proto.base import RetinueError


async def sign_in_link(settings: Settings, is_local: bool) -> str:
    """An address that signs in the person whose token is in `settings`, once and for a short time."""
    runtime = DataDirectory(settings.data_dir).runtime() if is_local else None
    if runtime and "console" not in runtime.pids:
        raise RetinueError("unavailable", "This system has no console. Run `retinue up` without --no-console.")
    if not (address := runtime.http_url if runtime else settings.console_url):
        raise RetinueError("invalid", "Set RETINUE_CONSOLE_URL to the address of the console.")
    if not settings.token:
        raise RetinueError("forbidden", "This needs a person's token. Set RETINUE_TOKEN, from `retinue token PERSON`.")
    try:
        # A proxy that the environment names must not see a token that is meant for this machine.
        async with httpx2.AsyncClient(trust_env=not is_local, timeout=limits.SLOW_START) as http:
            headers = {b"Authorization": b"Bearer " + settings.token.strip().encode()}
            response = await http.post(f"{address.rstrip('/')}/api/link.create", headers=headers)
        if response.is_success:
            return f"{(settings.console_url or address).rstrip('/')}/#/sign-in/{response.json()['code']}"
        error = msgspec.json.decode(response.content, type=ErrorReply).error
    except (httpx2.HTTPError, ValueError, KeyError) as failure:
        raise RetinueError("unavailable", f"No console answers at {address} ({type(failure).__name__}).") from None
    raise RetinueError(error.code, error.message)
