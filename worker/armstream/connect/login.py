"""Logging in to Kafka: the arguments that a library needs, and when to try after a refusal."""

import os
import re
from typing import Any

from armstream.connect.tokens import ClientCredentials, MskSigner, provider_for
from armstream_schemas import ArmstreamError, Connection
from armstream_schemas.connection import EXTENSION
from armstream_schemas.secret_files import read_secret

_SHORTEST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 1.0, 10.0


def wait_after_refusal(refused_for: float) -> float:
    """The seconds until the next login, when logins have been refused for this many seconds.

    Quick retries cure nothing, and a service may lock the account or limit its connections.
    """
    return min(max(refused_for, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS)


def client_options(connection: Connection) -> dict[str, Any]:
    """Arguments that aiokafka's and kafka-python's clients share. They hold secrets.

    Each library needs `sasl_oauth_token_provider`, a TokenProvider, in a wrapper of its own.
    """
    if connection.sasl_oauth_token_url and connection.sasl_mechanism != "OAUTHBEARER":
        raise ArmstreamError("sasl_oauth_token_url is set, so sasl_mechanism must be OAUTHBEARER")
    options: dict[str, Any] = {
        "bootstrap_servers": [broker.strip() for broker in connection.brokers.split(",")],
        "security_protocol": connection.security_protocol,
    }
    if connection.security_protocol.endswith("SSL"):
        options["ssl_context"] = connection.ssl_context()
    elif connection.ssl_ca_file or connection.ssl_cert_file:
        raise ArmstreamError("TLS files are set, so security_protocol must be SSL or SASL_SSL")
    if connection.security_protocol.startswith("SASL"):
        options |= (
            _token_login(connection) if connection.uses_tokens else _password_login(connection)
        )
    elif connection.sasl_username or connection.uses_tokens:
        given = "sasl_username" if connection.sasl_username else "sasl_mechanism"
        raise ArmstreamError(
            f"{given} is set, so security_protocol must be SASL_SSL or SASL_PLAINTEXT"
        )
    return options


def _password_login(connection: Connection) -> dict[str, Any]:
    password = read_secret(connection.sasl_password, connection.sasl_password_file)
    if not (connection.sasl_username and password):
        raise ArmstreamError("SASL needs sasl_username, and sasl_password or sasl_password_file")
    return {
        "sasl_mechanism": connection.sasl_mechanism,
        "sasl_plain_username": connection.sasl_username,
        "sasl_plain_password": password,
    }


def _token_login(connection: Connection) -> dict[str, Any]:
    url, client_id = connection.sasl_oauth_token_url, connection.sasl_oauth_client_id
    secret = connection.sasl_oauth_client_secret, connection.sasl_oauth_client_secret_file
    if connection.sasl_mechanism == "AWS_MSK_IAM":
        provider = provider_for(
            MskSigner(connection.sasl_aws_region or _aws_region(connection.brokers))
        )
    elif url and client_id and any(secret):
        provider = provider_for(
            ClientCredentials(
                url, client_id, *secret, connection.sasl_oauth_scope, connection.ssl_ca_file
            ),
            tuple(re.findall(EXTENSION, connection.sasl_oauth_extensions or "")),
        )
    else:
        raise ArmstreamError(
            "OAUTHBEARER needs sasl_oauth_token_url, sasl_oauth_client_id, and "
            "sasl_oauth_client_secret or sasl_oauth_client_secret_file"
        )
    return {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": provider}


def _aws_region(brokers: str) -> str:
    """MSK's host names hold their region.

    >>> _aws_region("b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com:9098")
    'eu-west-1'
    """
    named = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", brokers)
    region = named[1] if named else os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
    if not region:
        raise ArmstreamError("AWS_MSK_IAM needs the cluster's region: set sasl_aws_region")
    return region
