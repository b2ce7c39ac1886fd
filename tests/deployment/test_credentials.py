"""Every way to prove oneself to a broker, each on a real one."""

import base64
import json
import os
import subprocess

import nkeys
import pytest
import trustme

import retinue
from deployment.brokers import CLEAN_ENVIRONMENT, RETINUE
from retinue import Credentials

SECRET = "correct-horse-battery"


def key_pair(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def jwt(issuer, subject, **claims):
    def encode(content):
        return base64.urlsafe_b64encode(content).rstrip(b"=")

    body = {"iat": 1, "iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "name": "test"}
    parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, body | {"nats": claims | {"version": 2}})
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encode(issuer.sign(signed))).decode()


async def failure(url, **credentials):
    with pytest.raises(retinue.RetinueError) as caught:
        async with retinue.Client(url, credentials=Credentials(**credentials)):
            pass
    assert SECRET not in str(caught.value)
    return f"{caught.value.code}: {caught.value.message}"


async def connects(url, **credentials):
    async with retinue.Client(url, credentials=Credentials(**credentials), patience=0) as client:
        with pytest.raises(retinue.RetinueError, match="service for this request is not running"):
            await client.sessions()
    return True


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


async def test_a_password_or_an_nkey(start_broker, file):
    user, other = key_pair(nkeys.PREFIX_BYTE_USER), key_pair(nkeys.PREFIX_BYTE_USER)
    users = f'{{user: me, password: "{SECRET}"}}, {{nkey: {user.public_key.decode()}}}'
    url = start_broker(f"authorization {{users: [{users}]}}").url
    assert await connects(url, user="me", password_file=file("password", f"{SECRET}\r\n"))
    assert await connects(url.replace("//", f"//me:{SECRET}@"))
    assert await connects(url, nkey=file("seed", bytes(user.seed) + b"\n"))
    for wrong in ({}, {"user": "me", "password": f"{SECRET}!"}, {"nkey": file("other", bytes(other.seed))}):
        assert (await failure(url, **wrong)).startswith(f"forbidden: Cannot connect to NATS at {url}: it refused")
    assert "refused the credentials" in await failure(url.replace("//", f"//you:{SECRET}@"))
    assert "must be like" in await failure(url.replace("//", f"//me:{SECRET}/x@"))
    assert "together with" in await failure(url, user="me")
    assert "only one of" in await failure(url, user="me", password=SECRET, nkey="seed")
    assert "RETINUE_NATS_NKEY must name a file" in await failure(url, nkey=SECRET)
    assert "no user's seed" in await failure(url, nkey=file("public", user.public_key))
    assert "it offers none" in await failure(url.replace("nats:", "tls:"))


async def test_a_credentials_file(start_broker, file):
    operator, account = key_pair(nkeys.PREFIX_BYTE_OPERATOR), key_pair(nkeys.PREFIX_BYTE_ACCOUNT)
    user, unlimited = key_pair(nkeys.PREFIX_BYTE_USER), {"subs": -1, "data": -1, "payload": -1}
    account_jwt = jwt(operator, account, type="account", limits=unlimited | {"conn": -1, "imports": -1})
    url = start_broker(
        f'operator: "{jwt(operator, operator, type="operator")}"\nresolver: MEMORY\n'
        f'resolver_preload: {{{account.public_key.decode()}: "{account_jwt}"}}'
    ).url

    def creds(issuer):
        return (
            f"-----BEGIN NATS USER JWT-----\r\n{jwt(issuer, user, type='user', **unlimited)}\r\n"
            f"------END NATS USER JWT------\r\n\r\n-----BEGIN USER NKEY SEED-----\r\n{user.seed.decode()}\r\n"
        )

    assert await connects(url, creds=file("good.creds", creds(account)))
    stranger = key_pair(nkeys.PREFIX_BYTE_ACCOUNT)
    assert "refused the credentials" in await failure(url, creds=file("stranger.creds", creds(stranger)))
    assert "holds no user JWT" in await failure(url, creds=file("bad.creds", SECRET))


async def test_tls_with_an_own_authority_and_client_certificates(start_broker, file, tmp_path):
    authority, other = trustme.CA(), trustme.CA()
    ca = file("ca.pem", authority.cert_pem.bytes())
    server = file("server.pem", authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes())
    issued = authority.issue_cert("client.example")
    cert, key = file("cert.pem", issued.cert_chain_pems[0].bytes()), file("key.pem", issued.private_key_pem.bytes())
    foreign = file("foreign.pem", other.issue_cert("client.example").private_key_and_cert_chain_pem.bytes())
    url = start_broker(
        f'tls {{cert_file: "{server}", key_file: "{server}", ca_file: "{ca}", verify: true}}\n'
        f'jetstream {{store_dir: "."}}\nauthorization {{user: me, password: "{SECRET}"}}'
    ).url.replace("nats:", "tls:")
    login = {"user": "me", "password": SECRET}
    assert await connects(url, ca=ca, cert=cert, key=key, **login)
    assert "certificate is not trusted" in await failure(url, cert=cert, key=key, **login)
    assert "Check RETINUE_NATS_CERT" in await failure(url, ca=ca, **login)
    assert "Check RETINUE_NATS_CERT" in await failure(url, ca=ca, cert=foreign, **login)
    assert "whose key" in await failure(url, ca=ca, cert=cert, key=foreign, **login)
    assert "no certificate in PEM" in await failure(url, ca=key, **login)

    given = {"URL": url, "CA": ca, "CERT": cert, "KEY": key, "USER": "me", "PASSWORD": SECRET}
    env = CLEAN_ENVIRONMENT | {f"RETINUE_NATS_{name}": str(value) for name, value in given.items()}
    options = {"capture_output": True, "text": True, "cwd": tmp_path, "timeout": 60}
    assert subprocess.run([*RETINUE, "token", "owner"], env=env, **options).stdout.startswith("rt_")
    env |= {"RETINUE_NATS_PASSWORD": f"{SECRET}!", "RETINUE_LOG_LEVEL": "debug"}
    service = subprocess.run([*RETINUE, "serve", "scheduler"], env=env, **options)
    [error] = [line["event"] for line in map(json.loads, service.stderr.splitlines()) if line["level"] != "debug"]
    assert (service.returncode, "refused the credentials" in error, SECRET in service.stderr) == (1, True, False)
