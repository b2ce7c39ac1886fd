"""How a process proves itself to the broker, and how it checks the broker. No message here quotes a secret."""

import re
import ssl
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nats.aio.client import RawCredentials

from retinue_core.config.settings import Settings, variable
from retinue_proto import limits
from retinue_proto.base import RetinueError

_JWT = re.compile(r"BEGIN NATS USER JWT-+\s+([\w.=-]+)")
_USER_SEED = re.compile(r"\bSU[A-Z2-7]{56}\b")


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """How a client signs in to a broker of your own. Give the fields by name.

    Each field holds what the variable `RETINUE_NATS_<FIELD>` would.
    """

    user: str | None = None  # A user's name. Give `password` or `password_file` with it.
    password: str | None = field(default=None, repr=False)  # That user's password.
    password_file: str | Path | None = None  # A file that holds the password.
    creds: str | Path | None = None  # A credentials file, with a user's JWT and seed.
    nkey: str | Path | None = None  # A file with a user's nkey seed.
    ca: str | Path | None = None  # A PEM file of the authorities to trust, in place of the system's.
    cert: str | Path | None = None  # A PEM file with a client certificate.
    key: str | Path | None = None  # A PEM file with that certificate's unencrypted key.


def as_settings(credentials: Credentials) -> dict[str, str | None]:
    values = {each.name: getattr(credentials, each.name) for each in fields(credentials)}
    return {f"nats_{name}": None if value is None else str(value) for name, value in values.items()}


def broker_urls(text: str) -> list[str]:
    """A URL that does not parse is never quoted, since there is no telling which part of it is the password."""
    urls = [url.strip() for url in text.split(",")]
    for url in urls:
        try:
            parts = urlsplit(url if "://" in url else f"nats://{url}")
            is_sound = parts.hostname and parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
        except ValueError:
            is_sound = False
        if not is_sound:
            raise RetinueError(
                "invalid",
                "RETINUE_NATS_URL must be like nats://host:4222 or tls://host:4222, with commas between several. "
                "Give a password in RETINUE_NATS_PASSWORD.",
            )
    return urls


def without_credentials(urls: str) -> str:
    return re.sub(r"[^/,]*@", "", urls)


def connect_options(settings: Settings) -> dict[str, Any]:
    """Arguments for nats-py. Files are read here, once: nats-py spins for ever on a credentials file with no JWT."""
    ways = [
        name for name in ("nats_password", "nats_password_file", "nats_creds", "nats_nkey") if getattr(settings, name)
    ]
    if len(ways) > 1:
        raise RetinueError("invalid", f"Set only one of {' and '.join(map(variable, ways))}.")
    password = _read(settings, "nats_password_file") if settings.nats_password_file else settings.nats_password
    # With half of the pair, nats-py would send neither, and the broker would take us for a public client.
    if bool(settings.nats_user) != bool(password):
        raise RetinueError("invalid", "Set RETINUE_NATS_USER together with RETINUE_NATS_PASSWORD or its _FILE.")
    options: dict[str, Any] = {"user": settings.nats_user, "password": password, "tls": _tls(settings)}
    if settings.nats_nkey:
        options["nkeys_seed_str"] = _seed(settings, "nats_nkey")
    if settings.nats_creds:
        if not (jwt := _JWT.search(_read(settings, "nats_creds"))):
            raise _bad_file(settings, "nats_creds", "it holds no user JWT. `nsc generate creds` writes such a file")
        seed = _seed(settings, "nats_creds")
        options["user_credentials"] = RawCredentials(f"BEGIN NATS USER JWT\n{jwt[1]}\nBEGIN USER NKEY SEED\n{seed}\n")
    return options


def explain_refusal(error: Exception | None) -> str | None:
    """Why a connection failed, if it is for a reason that trying again will not cure."""
    text = str(error).lower()
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}). "
            "Set RETINUE_NATS_CA to the authority that signed it, and use a host name that it lists"
        )
    if isinstance(error, ssl.SSLError) and "alert" in text:
        return f"it refused the TLS handshake ({error.reason}). Check RETINUE_NATS_CERT and RETINUE_NATS_KEY"
    if "secure connection not available" in text:
        return (
            "TLS is asked for, and it offers none. Turn TLS on there, or use nats:// with no RETINUE_NATS_CA or _CERT"
        )
    if "authorization violation" in text or "authentication expired" in text or "authentication revoked" in text:
        return (
            "it refused the credentials. "
            "Check RETINUE_NATS_USER and RETINUE_NATS_PASSWORD, or RETINUE_NATS_CREDS, or RETINUE_NATS_NKEY"
        )
    return None


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.nats_ca or settings.nats_cert or settings.nats_key):
        return None
    try:
        context = ssl.create_default_context(cadata=_read(settings, "nats_ca") if settings.nats_ca else None)
    except (ssl.SSLError, TypeError, ValueError):
        raise _bad_file(settings, "nats_ca", "it holds no certificate in PEM form") from None
    if settings.nats_key and not settings.nats_cert:
        raise RetinueError("invalid", "RETINUE_NATS_KEY needs its certificate, in RETINUE_NATS_CERT.")
    if settings.nats_cert:
        for name in ("nats_cert", "nats_key") if settings.nats_key else ("nats_cert",):
            _read(settings, name)  # OpenSSL does not say which of the two it could not open.
        try:
            # With no password given, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(settings.nats_cert, settings.nats_key, password="")
        except ssl.SSLError:
            raise _bad_file(
                settings, "nats_cert", "it must be a PEM certificate whose key, unencrypted, is in RETINUE_NATS_KEY"
            ) from None
    return context


def _seed(settings: Settings, name: str) -> str:
    if not (seed := _USER_SEED.search(_read(settings, name))):
        raise _bad_file(settings, name, "it holds no user's seed, which starts with SU")
    try:
        import nkeys  # noqa: F401
    except ImportError:
        raise RetinueError("invalid", f"{variable(name)} needs `pip install 'retinue[nkeys]'`.") from None
    return seed[0]


def _read(settings: Settings, name: str) -> str:
    try:
        with Path(getattr(settings, name)).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(limits.CREDENTIALS_FILE_BYTES).strip()
    except OSError as error:
        # The value is left out: it may be the secret itself, given in place of its file.
        raise RetinueError("invalid", f"{variable(name)} must name a file to read: {error.strerror}.") from None
    if not text:
        raise _bad_file(settings, name, "it is empty")
    return text


def _bad_file(settings: Settings, name: str, reason: str) -> RetinueError:
    return RetinueError("invalid", f"{variable(name)} names {getattr(settings, name)}, but {reason}.")
