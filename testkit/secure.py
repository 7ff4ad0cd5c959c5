"""A broker that demands TLS, client certificates or SASL, and enforces ACLs."""

import subprocess

from confluent_kafka.admin import (
    AclBinding,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from armstream_schemas import Connection
from testkit import topics
from testkit.kafka import Cluster
from testkit.tokens import SCOPE

USERS = ("worker", "application", "operator", "stranger")
KEY_PASSWORD = "secret-of-the-key"

_LISTENERS = {"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_SSL", "SASLTEXT": "SASL_PLAINTEXT"}
_SCRAM = {
    "SCRAM-SHA-256": ScramMechanism.SCRAM_SHA_256,
    "SCRAM-SHA-512": ScramMechanism.SCRAM_SHA_512,
}
_LOGIN = "org.apache.kafka.common.security.{}LoginModule required {};"


def password_of(user):
    return f"secret-of-{user}=é,1"


class SecureCluster(Cluster):
    """`brokers` stays open to a super user, through which a test sets things up and looks on.

    Certificates and secrets are made in `secrets`: ca.pem, and <user>.pem, .key and .password.
    """

    def __init__(self, secrets):
        self.secrets = secrets
        _make_certificates(secrets)
        super().__init__(properties=_properties(secrets), listeners=_LISTENERS)

    def __enter__(self):
        super().__enter__()
        client = topics.admin(Connection(brokers=self.brokers))
        for mechanism in _SCRAM.values():
            info = ScramCredentialInfo(mechanism, 4096)
            asked = [UserScramCredentialUpsertion(u, info, password_of(u).encode()) for u in USERS]
            for answer in client.alter_user_scram_credentials(asked).values():
                answer.result()
        return self

    def allow(self, user, operation, kind, name, pattern="literal"):
        client = topics.admin(Connection(brokers=self.brokers))
        acl = AclBinding(kind, name, pattern, f"User:{user}", "*", operation, "allow")
        client.create_acls([acl])[acl].result()

    def token_settings(self, server, user):
        """Connection settings for OAUTHBEARER, with a TokenServer that knows `password_of`."""
        return self.settings("TLS", user) | {
            "brokers": self.address("SASL"),
            "security_protocol": "SASL_SSL",
            "sasl_mechanism": "OAUTHBEARER",
            "sasl_oauth_token_url": server.url,
            "sasl_oauth_client_id": user,
            "sasl_oauth_client_secret_file": self.secrets / f"{user}.password",
            "sasl_oauth_scope": SCOPE,
            "sasl_oauth_extensions": "logicalCluster=lkc-1,identityPoolId=pool-2",
        }

    def settings(self, way, user):
        """Connection settings for "TLS", "mutual TLS", a SASL mechanism, or "SCRAM, no TLS"."""
        trust = {"ssl_ca_file": self.secrets / "ca.pem"}
        if way == "TLS":
            return {"brokers": self.address("TLS"), "security_protocol": "SSL", **trust}
        if way == "mutual TLS":
            return self.settings("TLS", user) | {
                "brokers": self.address("MTLS"),
                "ssl_cert_file": self.secrets / f"{user}.pem",
                "ssl_key_file": self.secrets / f"{user}.key",
                "ssl_key_password_file": self.secrets / "key.password",
            }
        if way == "SCRAM, no TLS":
            return {
                "brokers": self.address("SASLTEXT"),
                "security_protocol": "SASL_PLAINTEXT",
                "sasl_mechanism": "SCRAM-SHA-256",
                "sasl_username": user,
                "sasl_password": password_of(user),
            }
        return trust | {
            "brokers": self.address("SASL"),
            "security_protocol": "SASL_SSL",
            "sasl_mechanism": way,
            "sasl_username": user,
            "sasl_password_file": self.secrets / f"{user}.password",
        }


def _properties(secrets):
    # Properties files are Latin-1, with Java's escapes.
    users = " ".join(f'user_{u}="{password_of(u)}"' for u in USERS).replace("é", "\\u00e9")
    logins = {"plain": _LOGIN.format("plain.Plain", users)}
    logins |= {mechanism.lower(): _LOGIN.format("scram.Scram", "") for mechanism in _SCRAM}
    tokens = f'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="{SCOPE}"'
    logins["oauthbearer"] = _LOGIN.format("oauthbearer.OAuthBearer", tokens)
    return {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": secrets / "broker.store",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": secrets / "ca.pem",
        "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
        "listener.name.mtls.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *_SCRAM, "OAUTHBEARER"]),
        # With any limit here, a session also ends when its token does.
        "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "listener.name.sasltext.oauthbearer.connections.max.reauth.ms": 3_600_000,
        **{
            f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
            for listener in ("sasl", "sasltext")
            for mechanism, login in logins.items()
        },
    }


def _make_certificates(folder):
    def make(name, options):
        command = (
            "openssl req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for authority in ("ca", "other-ca"):
        make(authority, "-nodes -addext keyUsage=keyCertSign")
    make("broker", f"-nodes {signed} -addext subjectAltName=IP:127.0.0.1")
    store = (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
    (folder / "broker.store").write_text(store)
    (folder / "key.password").write_text(f"{KEY_PASSWORD}\n")
    for user in USERS:
        make(user, f"-passout file:key.password {signed}")
        (folder / f"{user}.password").write_text(f"{password_of(user)}\n", encoding="utf-8")
