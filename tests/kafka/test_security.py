"""A broker that demands TLS or SASL, with only the ACLs that docs/security.md lists."""

import asyncio
import json
import re
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from armstream.admin.experiments import apply_experiments
from armstream.connect.kafka_clients import open_admin, open_network
from armstream.runtime.checkup import check_up
from armstream.runtime.kafka.cluster import OUTAGE, connect
from armstream.runtime.kafka.startup import check_topics, user_errors
from armstream.runtime.reader import read_state
from armstream_producers import Client, RefusedError
from armstream_schemas import ArmstreamError, Connection
from testkit import topics
from testkit.jars import ROOT
from testkit.kafka import free_port
from testkit.proxy import SASL_HANDSHAKE, Proxy
from testkit.secure import SecureCluster, password_of
from testkit.tokens import TOKEN_START, TokenServer
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker, run_command

pytestmark = pytest.mark.kafka

EXPERIMENT = {"arms": ["a", "b"], "reward": {"window": "1h", "learn": "on_reward", "default": None}}
WAYS = ["TLS", "mutual TLS", "PLAIN", "SCRAM-SHA-512", "SCRAM, no TLS"]
NO_TOKEN = "(Unable connect|Connection failed).*cannot get a token"
_ROW = r"^\| (worker|application|operator) \| (\w+) \| ([\w-]+) \| (.*) \|$"


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with SecureCluster(tmp_path_factory.mktemp("secrets")) as cluster:
        yield cluster


def documented_acls():
    rows = re.findall(_ROW, (ROOT / "docs/security.md").read_text(), re.MULTILINE)
    return [(*row[:3], name) for row in rows for name in re.findall("`(.*?)`", row[3])]


def grant(secure, prefix, acls):
    for user, operation, kind, name in acls:
        secure.allow(
            user,
            operation.replace("Configs", "_configs"),
            kind.replace("-", "_"),
            f"{prefix}.{name.rstrip('*')}",
            "prefixed" if name.endswith("*") else "literal",
        )


def login(secure, way, user, prefix, **changes):
    return Connection(**secure.settings(way, user) | changes, prefix=prefix)


def succeed(connection, *arguments):
    done = run_command(connection, *arguments)
    assert done.returncode == 0, done.stderr
    assert "secret-of" not in done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", WAYS)
def test_the_worker_and_the_client_work_and_log_no_secret(secure, way, caplog):
    caplog.set_level("DEBUG")
    prefix = secure.connection(partitions=2).prefix
    grant(secure, prefix, documented_acls())
    with Client(login(secure, way, "operator", prefix), listen=False) as operator:
        operator.apply("offer", EXPERIMENT)
    with (
        Worker(login(secure, way, "worker", prefix)) as worker,
        Client(login(secure, way, "application", prefix), local=True) as client,
    ):
        for _ in range(4):
            client.reward(client.decide("offer", timeout=0), 1)
            client.reward(client.decide("offer", timeout=PATIENCE, round_trip=True), 1)
        with pytest.raises(RefusedError, match="unknown_experiment"):
            client.decide("absent", timeout=PATIENCE, round_trip=True)
        wait_for(lambda: worker.metric("armstream_arm_reward_sum") == 8, "the learner")
        assert worker.stop() == 0
    assert "secret-of" not in worker.log() + caplog.text
    assert "uthorization" not in worker.log()


def test_tokens_expire_and_their_server_fails_and_nothing_is_lost_or_doubled(secure, caplog):
    caplog.set_level("DEBUG")
    watcher, ids = secure.connection(partitions=2), []
    grant(secure, watcher.prefix, documented_acls())

    def as_user(user):
        return Connection(**secure.token_settings(server, user), prefix=watcher.prefix)

    def play(until, *round_trips):
        def turn():
            for round_trip in round_trips:
                decision = client.decide("offer", timeout=PATIENCE, round_trip=round_trip)
                client.reward(decision, 1)
                ids.append(decision.id)
            time.sleep(0.1)
            return until()

        wait_for(turn, "tokens to expire")

    with TokenServer(password_of, seconds=5) as server:
        apply_experiments(as_user("operator"), {"offer": EXPERIMENT})
        with (
            Worker(as_user("worker")) as worker,
            Client(as_user("application"), local=True) as client,
        ):
            restores = worker.ready(slots=2).metric("armstream_restores_total")
            # They come every half life, so five more outlast two lives.
            enough = server.issued.count("worker") + 5
            play(lambda: server.issued.count("worker") >= enough, True, False)
            assert worker.metric("armstream_restores_total") == restores > 0

            server.answer = 503, {}
            play(lambda: all(re.search(NO_TOKEN, it) for it in (worker.log(), caplog.text)), False)
            server.answer, server.seconds = None, 3600
            play(lambda: True, True)
            wait_for(lambda: worker.metric("armstream_arm_reward_sum") == len(ids), "the learner")
            assert read_state(as_user("operator"))[0].keys() == {"offer"}
            assert worker.stop() == 0
    for topic in (watcher.topics.decisions, watcher.topics.outcomes):
        assert sorted(it["id"] for it in topics.read(watcher, topic, len(ids))) == sorted(ids)
    for log in (worker.log(), caplog.text):
        assert re.search("cannot renew the token.*HTTP 503", log)
        assert not re.search(f"secret-of|{TOKEN_START}", log)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sasl_oauth_scope": "another"}, "refused the token"),
        ({"sasl_oauth_client_id": "stranger"}, "^cannot get a token for 'stranger'.*HTTP 401"),
    ],
)
def test_a_token_that_is_refused_or_not_given_is_named_as_the_cause(secure, changes, cause):
    with TokenServer(password_of) as server:
        wrong = Connection(**secure.token_settings(server, "worker") | changes)
        with pytest.raises(ArmstreamError, match=cause):
            Client(wrong)
        with pytest.raises(ArmstreamError, match=cause), user_errors(wrong):
            asyncio.run(check_topics(wrong))


def test_sessions_are_renewed_although_each_token_names_another_principal(secure, caplog):
    """So it is on MSK, where the principal holds the name of a session of the role."""

    async def ask_until(enough):
        async with connect(connection) as cluster:
            while len(server.issued) < enough:
                # Unlike `refresh`, neither of these would try again after a failure.
                await cluster.configs(["any"])
                admin.describe_cluster()
                await asyncio.sleep(0.02)

    with TokenServer(password_of, seconds=2) as server:
        server.principal_of = lambda client: f"{client}-{len(server.issued)}"
        connection = Connection(**secure.token_settings(server, "worker"))
        with open_admin(connection) as admin:
            asyncio.run(ask_until(enough=4))
    assert "re-authentication" not in caplog.text + secure.log()


def test_a_refused_login_is_tried_again_ever_more_slowly_and_says_why(secure, caplog):
    def count_logins(request):
        if request.kind == SASL_HANDSHAKE:
            logins["client" if b"armstream-client" in request.frame else "worker"] += 1
        return request.deliver()

    async def who_is_answered(cluster):
        updated = network.cluster.request_update()
        network.poll(timeout_ms=50, future=updated)
        answered = {"client"} if updated.succeeded() else set()
        with suppress(*OUTAGE):
            await cluster.refresh()
            answered.add("worker")
        return answered

    async def be_refused_for_a_while():
        async with asyncio.timeout(PATIENCE), connect(connection) as cluster:
            server.scope = "another"
            while caplog.text.count("the broker refused the token") < 2:
                await who_is_answered(cluster)
            proxy.relay, end = count_logins, time.monotonic() + 3
            while time.monotonic() < end:
                await who_is_answered(cluster)
            assert max(logins.values()) <= 6, logins
            server.scope, answered = None, set()
            while answered != {"client", "worker"}:
                answered |= await who_is_answered(cluster)

    logins = Counter()
    with (
        TokenServer(password_of, seconds=1.5) as server,
        Proxy(secure.address("SASLTEXT")) as proxy,
    ):
        no_tls = {"security_protocol": "SASL_PLAINTEXT", "ssl_ca_file": None}
        settings = secure.token_settings(server, "worker") | no_tls | {"brokers": proxy.brokers}
        connection = Connection(**settings)
        with closing(open_network(connection)) as network:
            asyncio.run(be_refused_for_a_while())


@pytest.mark.parametrize("way", ["mutual TLS", "SCRAM-SHA-256"])
def test_every_command_works(secure, way, tmp_path):
    prefix = f"t{uuid.uuid4().hex[:10]}"
    acls = documented_acls()
    grant(secure, prefix, acls)
    # For `traffic`, which needs two roles at once.
    grant(secure, prefix, [("stranger", *acl[1:]) for acl in acls if acl[0] != "worker"])
    operator, watcher = login(secure, way, "operator", prefix), Connection(brokers=secure.brokers)
    file, log = tmp_path / "experiments.yaml", tmp_path / "log.jsonl"
    file.write_text(json.dumps({"experiments": {"offer": EXPERIMENT}}))
    log.write_text('{"arm": "a", "probability": 0.5, "reward": 1}\n' * 20)

    succeed(operator, "topics", "--partitions", 2)
    succeed(operator, "apply", file)
    with Worker(login(secure, way, "worker", prefix)) as worker:
        # With no key and one bad record, so that every topic is written.
        events = [{"id": id, "experiment": "offer", "reward": id % 2} for id in range(50)]
        for topic in operator.topics[:2]:
            topics.send(watcher, topic, [*events, b"bad"], keyed=False)
        wait_for(lambda: worker.metric("armstream_arm_outcomes") == 50, "the learner")
        assert "malformed" in succeed(operator, "status")
        assert "uniform" in succeed(operator, "evaluate", operator.topics.outcomes)
        succeed(operator, "warm-start", "offer", log)
        both = login(secure, way, "stranger", prefix)
        succeed(both, "traffic", "--means", "0.9,0.1", "--rounds", 50)
        if way == "mutual TLS":
            succeed(operator, "conclude", "offer", "--winner", "a")
            assert "concluded" in succeed(operator, "export")
            succeed(operator, "topics", "--retention", "2d")
        succeed(operator, "delete", "offer")


def test_an_application_needs_only_the_acls_for_its_way_of_deciding(secure):
    watcher = secure.connection(partitions=1)
    prefix = watcher.prefix
    application = login(secure, "PLAIN", "application", prefix)

    def allow(operation, *names):
        grant(secure, prefix, [("application", operation, "topic", name) for name in names])

    def gets_the_workers_answer(client, id):
        asked = pool.submit(client.decide, "offer", id=id, timeout=PATIENCE)
        [context] = topics.read(watcher, watcher.topics.contexts, 1, id=id)
        rest = {"arm": "worker's", "reason": "policy", "epoch": 1, "model": 0, "time": 1}
        topics.send(watcher, watcher.topics.decisions, [context | rest])
        return asked.result().arm == "worker's"

    apply_experiments(watcher, {"offer": EXPERIMENT})
    allow("Write", "contexts", "rewards")
    allow("Read", "decisions")
    with ThreadPoolExecutor() as pool:
        with Client(application) as client:
            assert gets_the_workers_answer(client, "dead letters hidden")
        allow("Describe", "dead-letters", "experiments", "policies")
        with Client(application) as client:
            assert gets_the_workers_answer(client, "dead letters described")
        with pytest.raises(ArmstreamError, match="ACL"):
            Client(application, local=True)
        allow("Read", "experiments", "policies")
        with Client(application, local=True) as client:
            assert client.decide("offer", timeout=0).reason == "policy"


@pytest.mark.parametrize("way", ["PLAIN", "SCRAM-SHA-512", "SCRAM, no TLS"])
def test_the_client_says_that_its_login_was_refused(secure, way, caplog):
    changes = {"sasl_password_file": None, "sasl_password": "secret-of-nobody"}
    wrong = login(secure, way, "application", "any", **changes)
    with pytest.raises(ArmstreamError, match="refused authentication as 'application'"):
        Client(wrong)
    with Client(wrong, wait_for_kafka=False) as client:
        wait_for(lambda: "refused authentication as 'application'" in caplog.text, "the cause")
        assert "refused authentication" in client.problem
    assert "secret-of" not in caplog.text


WRONG = {
    "password": ("SCRAM, no TLS", {"sasl_password": "secret-of-nobody"}, "password"),
    "PLAIN user": ("PLAIN", {"sasl_username": "nobody"}, "password"),
    "authority": ("TLS", {"ssl_ca_file": None}, "certificate"),
    "no certificate": ("mutual TLS", {"ssl_cert_file": None}, "certificate"),
    "key password": ("mutual TLS", {"ssl_key_password_file": None}, "password"),
    "no ACLs": ("SCRAM-SHA-512", {}, "ACL"),
}


@pytest.mark.parametrize("case", WRONG)
def test_wrong_credentials_give_one_line_with_the_cause(secure, case):
    way, changes, cause = WRONG[case]
    wrong = login(secure, way, "worker", secure.connection(partitions=1).prefix, **changes)
    # Side by side, because each may wait for a timeout.
    worker = Worker(wrong)
    try:
        with pytest.raises(ArmstreamError, match=cause) as raised:
            Client(wrong)
        assert worker.exit_code() == 1
    finally:
        worker.close()
    *logged, last = worker.log().splitlines()
    assert cause in last
    assert [line for line in logged if json.loads(line)["level"] != "info"] == []
    assert "secret-of" not in worker.log() + str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("listener", "cause"), [("SASLTEXT", "invalid credentials"), ("PLAINTEXT", "no SASL login")]
)
def test_a_refused_login_says_why_although_another_address_is_dead(secure, listener, cause):
    brokers = f"{secure.address(listener)},127.0.0.1:{free_port()}"
    wrong = login(secure, "SCRAM, no TLS", "worker", "any", brokers=brokers, sasl_password="wrong")
    with pytest.raises(ArmstreamError, match=cause), user_errors(wrong):
        asyncio.run(check_topics(wrong))


def test_a_server_tells_whether_workers_run_only_with_two_more_acls(secure):
    watcher = secure.connection(partitions=1)
    prefix = watcher.prefix
    application = login(secure, "PLAIN", "application", prefix)
    grant(secure, prefix, [acl for acl in documented_acls() if acl[0] == "application"])
    assert check_up(watcher).workers_are_down
    with Worker(watcher):
        wait_for(lambda: not check_up(watcher).workers_are_down, "the worker's note")
    for kind, name in ("group", "worker"), ("topic", "slots"):
        assert check_up(application).last_contact is None
        grant(secure, prefix, [("application", "Describe", kind, name)])
    wait_for(lambda: check_up(application).last_contact, "the ACLs to take effect")
