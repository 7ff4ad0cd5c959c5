"""kafka-python's clients, made from a Connection, with failures that name their cause."""

import logging
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors

from armstream.connect.login import client_options
from armstream.connect.network import Network, Tokens
from armstream_schemas import ArmstreamError, Connection

Offsets = Mapping[TopicPartition, int]

CONNECT_TIMEOUT_MS = 10_000
REQUEST_TIMEOUT_MS = 30_000
# Event Hubs closes the connection on a request of over 1,046,528 bytes.
REQUEST_BYTES = 1_000_000
_PROBE_SECONDS = 0.25
_DEFAULT_PORT = 9092
# Their debug output, which an application may turn on, shows the settings and each request.
_LOGGERS_OF_PASSWORDS = ("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser")


def open_admin(connection: Connection) -> KafkaAdminClient:
    logging.getLogger("kafka.admin._groups").addFilter(_is_not_about_faust)
    return _open(KafkaAdminClient, connection)


def open_producer(connection: Connection, **options: Any) -> KafkaProducer:
    """An idempotent producer that partitions by key as Java's does."""
    options = {"max_block_ms": CONNECT_TIMEOUT_MS, "max_request_size": REQUEST_BYTES, **options}
    return _open(
        KafkaProducer, connection, allow_auto_create_topics=False, metrics_enabled=False, **options
    )


def open_network(connection: Connection) -> Network:
    """A bare connection to the cluster. It has no thread, and works while it is polled."""

    def bootstrap(kafka_client: Any, bootstrap_timeout_ms: int, **config: Any) -> Any:
        network = kafka_client(**config)
        network.cluster.config["allow_auto_create_topics"] = False
        network.connections.bootstrap(bootstrap_timeout_ms)
        return network

    network: Network = _open(bootstrap, connection)
    return network


def open_consumer(connection: Connection, **options: Any) -> KafkaConsumer:
    """A consumer of committed records that joins no group."""
    return _open(
        KafkaConsumer,
        connection,
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
        check_crcs=connection.check_crcs,
        metrics_enabled=False,
        **options,
    )


@contextmanager
def explained(connection: Connection) -> Iterator[None]:
    """Turn kafka-python's errors into ArmstreamError."""
    try:
        yield
    except errors.KafkaError as error:
        raise ArmstreamError(explain(connection, error)) from error


def explain(connection: Connection, error: Exception) -> str:
    where = f"Kafka at {connection.brokers}"
    if isinstance(error, errors.SaslAuthenticationFailedError) and connection.uses_tokens:
        return f"{where} refused the token: check its issuer, scope and extensions ({error})"
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return (
            f"{where} refused authentication as {connection.sasl_username!r} with "
            f"{connection.sasl_mechanism}: check the user, the password and the mechanism"
        )
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return f"{where} does not offer the SASL mechanism {connection.sasl_mechanism}"
    if isinstance(error, errors.AuthorizationError):
        return f"not authorized by {where}: check this user's ACLs ({error})"
    return f"{where}: {error}"


def _refusal(brokers: Sequence[str]) -> str | None:
    """Why no broker can be there, if that shows at once. kafka-python would go on trying."""
    cause = None
    for broker in brokers:
        address = urlsplit(f"//{broker}")
        target = address.hostname, address.port or _DEFAULT_PORT
        try:
            with socket.create_connection(target, _PROBE_SECONDS):
                return None
        except TimeoutError:
            return None
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "not a host name")
    return cause


def _is_above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


def _is_not_about_faust(record: logging.LogRecord) -> bool:
    """kafka-python warns at length each time it is shown a worker's subscription."""
    return not str(record.msg).startswith("Unable to decode member_")


def _open(kind: Any, connection: Connection, **options: Any) -> Any:
    options |= client_options(connection)
    if cause := _refusal(options["bootstrap_servers"]):
        raise ArmstreamError(connection.unreachable(cause))
    if connection.api_version:
        options["api_version"] = tuple(map(int, connection.api_version.split(".")))
    if provider := options.get("sasl_oauth_token_provider"):
        provider.wait()  # So that its issuer is blamed, and not Kafka.
        options["sasl_oauth_token_provider"] = Tokens(provider)
    if "sasl_mechanism" in options:
        for name in _LOGGERS_OF_PASSWORDS:
            logging.getLogger(name).addFilter(_is_above_debug)
    networks = []

    def remember_network(**config: Any) -> Network:
        networks.append(Network(**config))
        return networks[0]

    try:
        return kind(
            # Not the workers' id: all who share one share its quota, and a worker may use it up.
            client_id="armstream-client",
            bootstrap_timeout_ms=CONNECT_TIMEOUT_MS,
            request_timeout_ms=REQUEST_TIMEOUT_MS,
            reconnect_backoff_max_ms=1_000,
            kafka_client=remember_network,
            **options,
        )
    except (errors.KafkaError, ValueError) as error:
        failure = networks[0].connections.failure if networks else None
        # A constructor that fails leaves its network thread running.
        for network in networks:
            network.close()
        if not isinstance(error, errors.KafkaTimeoutError):
            raise ArmstreamError(explain(connection, error)) from error
        cause = str(failure or "").replace("KafkaConnectionError", "").strip(": ")
        raise ArmstreamError(connection.unreachable(cause or "no answer")) from error
