"""Fetching tokens. tests/kafka/test_security.py logs in with them on a real broker."""

import asyncio
import base64
import os
import threading
from urllib.parse import parse_qs, urlsplit

import pytest
from aiokafka.conn import OAuthAuthenticator
from kafka.net.sasl.oauth import SaslMechanismOAuth
from pydantic import ValidationError

from armstream.connect.login import client_options
from armstream.connect.network import Tokens
from armstream.runtime.kafka.login import AsyncTokens
from armstream_schemas import ArmstreamError, Connection
from testkit.kafka import free_port
from testkit.tokens import TOKEN_START, TokenServer
from testkit.waiting import PATIENCE, wait_for

SECRET = "secret-of:a+b é"


@pytest.fixture
def server():
    with TokenServer(lambda _: SECRET) as server:
        yield server


def provider_of(**settings):
    connection = Connection(**{"security_protocol": "SASL_PLAINTEXT", **settings})
    return client_options(connection)["sasl_oauth_token_provider"]


def provider_at(url, **changes):
    given = {"token_url": url, "client_id": "shop", "client_secret": SECRET} | changes
    settings = {f"sasl_oauth_{key}": value for key, value in given.items()}
    return provider_of(sasl_mechanism="OAUTHBEARER", **settings)


def first_words(provider):
    """What each library would send to a broker."""
    step = OAuthAuthenticator(sasl_oauth_token_provider=AsyncTokens(provider)).step(None)
    from_aiokafka = asyncio.run(step)[0]
    mechanism = SaslMechanismOAuth(sasl_oauth_token_provider=Tokens(provider))
    assert mechanism.auth_bytes() == from_aiokafka
    return from_aiokafka.decode().split("\x01")


def test_one_token_and_its_extensions_reach_both_libraries(server):
    extensions = "logicalCluster=lkc-1, identityPoolId=pool-2"
    words = first_words(provider_at(server.url, extensions=extensions))
    assert words[1] == f"auth=Bearer {provider_at(server.url, extensions=extensions).wait()}"
    assert (words[2:4], server.issued) == (extensions.split(", "), ["shop"])


def test_the_loop_goes_on_while_a_token_is_fetched(server):
    may_answer = threading.Event()
    server.secret_of = lambda _: may_answer.wait(PATIENCE) and SECRET

    async def fetch():
        asyncio.get_running_loop().call_later(0.05, may_answer.set)
        return await asyncio.wait_for(AsyncTokens(provider_at(server.url)).token(), PATIENCE / 2)

    assert asyncio.run(fetch()).startswith(TOKEN_START)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_token_is_renewed_unasked_and_also_in_a_forked_child(server):
    server.seconds = 1
    provider = provider_at(server.url)
    first = provider.wait()
    wait_for(lambda: len(server.issued) > 1, "a renewal")
    if not (child := os.fork()):
        seen = {first}
        try:
            wait_for(lambda: seen.add(provider.wait()) or len(seen) > 3, "renewals", timeout=20)
        finally:
            os._exit(len(seen))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, r"HTTP 401 \(invalid_client not \*\*\*\); check the client's id, secret"),
        ((503, "busy"), "HTTP 503$"),
        ((302, {}), "HTTP 302$"),
        ((200, {"access_token": "two\x01fields"}), "not JSON with a usable access_token"),
        ("down", "Connection refused"),
    ],
)
def test_a_failure_names_its_cause_and_no_secret(server, answer, cause):
    server.answer = answer
    url = f"http://127.0.0.1:{free_port()}" if answer == "down" else server.url
    with pytest.raises(ArmstreamError, match=f"cannot get a token for 'shop' from {url}.*{cause}"):
        provider_at(url, client_secret="secret-of-nobody").wait()


def test_with_no_lifetime_given_the_tokens_own_expiry_counts(server):
    claims = base64.urlsafe_b64encode(b'{"exp": 1}').decode().rstrip("=")
    server.answer = 200, {"access_token": f"{TOKEN_START}.{claims}."}
    with pytest.raises(ArmstreamError, match="already expired"):
        provider_at(server.url).wait()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"client_secret": None}, "OAUTHBEARER needs"),
        ({"token_url": "file:///token"}, "https://"),
        ({"token_url": "http://me:password@127.0.0.1/"}, "no password"),
        ({"extensions": "pool_id=1"}, "name=value"),
    ],
)
def test_wrong_settings_are_refused(server, changes, cause):
    with pytest.raises((ArmstreamError, ValidationError), match=cause):
        provider_at(server.url, **changes)


def test_msks_token_is_the_one_that_aws_signs(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "ACCESS_KEY_ID": "MADEUP",
        "SECRET_ACCESS_KEY": "made-up",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": tmp_path / "none",
        "SHARED_CREDENTIALS_FILE": tmp_path / "none",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", str(value))
    with pytest.raises(ArmstreamError, match="set sasl_aws_region"):
        provider_of(sasl_mechanism="AWS_MSK_IAM")
    provider = provider_of(sasl_mechanism="AWS_MSK_IAM", sasl_aws_region="eu-west-1")
    token = first_words(provider)[1].removeprefix("auth=Bearer ")
    signed = parse_qs(urlsplit(base64.urlsafe_b64decode(token + "==").decode()).query)
    assert signed["Action"] == ["kafka-cluster:Connect"]
    assert signed["X-Amz-Credential"][0].split("/")[::2] == ["MADEUP", "eu-west-1", "aws4_request"]
