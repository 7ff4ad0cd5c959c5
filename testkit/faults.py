"""The faults, and a run that deals them out under load and then audits the topics."""

import itertools
import json
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from subprocess import DEVNULL

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from armstream.admin.experiments import apply_experiments, read_experiments
from armstream.admin.voids import spelt
from armstream.decide.store import open_snapshot
from armstream.formats.experiments import RELEARNING_KEY
from armstream.runtime.reader import read_state
from testkit import topics
from testkit.audit import audit
from testkit.fleet import Fleet, lag
from testkit.load import EXPERIMENTS, GRACE, GUARDED, WINDOW, GuardedLane, Load
from testkit.proxy import END_TRANSACTION, PRODUCE, TRANSACTIONAL, Proxy
from testkit.shop import Shop
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import ARMSTREAM, GROUP_TIMEOUT_MS, environment

_PAST_THE_WINDOW = WINDOW + GRACE + 1.5
_MOST_BEHIND_SECONDS = 60
# This experiment is relearned and voided. The audit counts the outcomes that its model has learned
# from, and a noticed change would weigh them.
REPAIRED = "contextual"
_REPAIRED_DEFINITION = EXPERIMENTS[REPAIRED] | {"notice_changes": False}
_TOTALS = "armstream_arm_outcomes", "armstream_rewards_joined", "armstream_source_records"


class FaultRun:
    """Two workers under load. Call its faults inside a `with` block, and then `finish()`.

    Each fault leaves at least two workers started, though perhaps still restoring. With
    `everything`, the load has local clients, the shop and a guard too. Workers reach Kafka through
    `proxy`.
    """

    def __init__(self, cluster, rate, seed=0, everything=False, **worker_settings):
        self.cluster, self.connection = cluster, cluster.connection()
        apply_experiments(self.connection, EXPERIMENTS | {REPAIRED: _REPAIRED_DEFINITION})
        self.shop = Shop(self.connection) if everything else None
        self.load = Load(self.connection, rate * (0.6 if everything else 1), seed, everything)
        if everything:
            apply_experiments(self.connection, {"guarded": GUARDED})
            self.load.add([GuardedLane(f"guarded-{seed}", self.connection, 0.1 * rate)])
        self.dealt = Counter()
        self._random = random.Random(seed)
        self._rate, self._seed, self._worker_settings = rate, seed, worker_settings

    def __enter__(self):
        with ExitStack() as running:
            if self.shop:
                running.enter_context(self.shop)
                self._worker_settings["schema_registry"] = self.shop.registry.url
                self.load.add(self.shop.lanes(self._seed, 0.4 * self._rate, self.load))
            self.proxy = running.enter_context(Proxy(self.connection.brokers))
            self._worker_settings["brokers"] = self.proxy.brokers
            self.fleet = running.enter_context(Fleet(self.connection, 2, **self._worker_settings))
            running.callback(self.load.stop)
            self.load.start()
            self._running = running.pop_all()
        return self

    def __exit__(self, *error):
        self._running.__exit__(*error)

    def deal(self, fault):
        """Deal one fault at a random moment, with no wait for the last one to be mended."""
        time.sleep(self._random.uniform(0.2, 1.2))
        fault(self)
        self.dealt[fault.__name__] += 1

    def backlog(self):
        """How many decisions are pending, and how many records the workers have not read."""
        return sum(map(self.fleet.metric, ("armstream_pending_decisions", "armstream_input_lag")))

    def catch_up(self):
        """Hold the load until the workers have caught up, if they are far behind.

        Faults that come faster than a small machine mends them would keep every window open, and
        each restore would be slower than the last.
        """
        if self.backlog() > _MOST_BEHIND_SECONDS * self._rate:
            with self.load.held():
                wait_for(
                    lambda: self.fleet.settle() and self.backlog() < _PAST_THE_WINDOW * self._rate,
                    lambda: f"the workers to catch up on {self.backlog():,.0f} records",
                    timeout=3 * PATIENCE,
                    every=1,
                )

    def finish(self, until_none_wait=False, say=None):
        """End the input, let the workers drain it, and return the audit's Findings.

        A reward with no open decision waits two minutes for its dead letter. The audit can only
        count those that still wait; with `until_none_wait`, it traces every one.
        """
        self.load.finish()
        if until_none_wait:
            self.fleet.drain()
            wait_for(
                lambda: not self.fleet.settle().metric("armstream_waiting_rewards"),
                "the last unmatched rewards",
                timeout=3 * PATIENCE,
                every=2,
            )
        self.fleet.drain()
        return self.audit(self._final_samples(), say)

    def _final_samples(self):
        """The samples of /metrics, once they show all that has happened.

        On a busy machine the topics may be still while work is left: a learner may not have saved
        its model, or a last order may wait for its credit. A worker that has not heard from Kafka
        for a while also leaves its experiments out.
        """
        names, last = sorted(read_experiments(self.connection)), None

        def complete_samples():
            nonlocal last
            if lag(self.connection, self.connection.topics.updates):
                return None
            samples = self.fleet.settle().samples()
            shown = [
                sample.labels["experiment"]
                for sample in samples
                if sample.name == "armstream_model_age_seconds"
            ]
            totals = [sample for sample in samples if sample.name in _TOTALS]
            without_fate = sum(
                sample.value if sample.labels["fate"] == "read" else -sample.value
                for sample in totals
                if "fate" in sample.labels
            )
            is_steady, last = totals == last, totals
            return is_steady and sorted(shown) == names and not without_fate and samples

        return wait_for(complete_samples, "every model, and a fate for every order", every=1)

    def audit(self, samples=None, say=None):
        experiments, snapshots = read_state(self.connection)
        arms = open_snapshot(experiments[REPAIRED], snapshots.get(REPAIRED))._strategy.arms
        taught = zip(arms.names, arms.sums[:, 0].tolist(), strict=True)
        return audit(
            self.connection,
            experiments,
            samples or self.fleet.samples(),
            self.load.arrivals,
            self.load.journal,
            shop=self.shop,
            say=say,
            taught={(REPAIRED, arm): count for arm, count in taught},
        )

    def victim(self):
        """A worker that is in the middle of its work."""

        def busy():
            shares = zip(self.fleet.workers, self.fleet.working(), strict=True)
            return [it for it, slots in shares if slots and it.metric("armstream_decisions_total")]

        return self._random.choice(wait_for(busy, "a worker that decides", every=0.25))

    def pick(self, choices):
        return self._random.choice(list(choices))

    def chance(self, probability):
        return self._random.random() < probability


def kill_worker(run):
    run.fleet.kill(run.victim())
    run.fleet.add()


def terminate_worker(run):
    run.fleet.stop(run.victim())
    run.fleet.add()


def pause_worker(run):
    """Freeze a worker until others work on its slots. It wakes believing that it owns them."""
    run.fleet.settle()
    frozen = run.victim()
    others = [worker for worker in run.fleet.workers if worker is not frozen]
    frozen.pause()
    wait_for(
        lambda: (
            sum(it.metric("armstream_slots", state="working") for it in others) == run.fleet.slots
        ),
        "the frozen worker's slots to move",
        every=0.25,
    )
    time.sleep(1)
    frozen.resume()


def add_or_remove_worker(run):
    if len(run.fleet.workers) > 2:
        run.fleet.stop(run.victim())
    else:
        run.fleet.add().ready()


def worker_outage(run):
    """No worker at all for longer than the window, while rewards keep coming."""
    run.victim()
    for worker in list(run.fleet.workers):
        run.fleet.kill(worker)
    time.sleep(max(_PAST_THE_WINDOW, GROUP_TIMEOUT_MS / 1000))
    run.fleet.add()
    run.fleet.add()


def restart_brokers(run):
    """kill -9 every broker. The restart takes longer than the window."""
    _wait_for_start_up(run)
    nodes = range(run.cluster.nodes)
    for node in nodes:
        run.cluster.kill(node)
    run.load.arrivals.begin_outage()
    run.cluster.start(*nodes)
    _wait_for_decisions(run)


def kill_leader(run):
    """kill -9 the leader of a state partition, and see decisions go on without it."""
    _wait_for_start_up(run)
    _wait_for_replicas(run)
    leader = run.pick(
        topics.partitions(run.connection, run.connection.topics.state).values()
    ).leader
    run.cluster.kill(leader)
    _wait_for_decisions(run)
    run.cluster.start(leader)


def compact_state(run):
    """Wait until the cleaner has removed records from every partition, then force restores."""
    connection = run.connection

    def places(topic):
        return {(record.partition, record.offset) for record in topics.records(connection, topic)}

    run.victim()
    for topic in (connection.topics.state, connection.topics.policies):
        before = wait_for(lambda topic=topic: places(topic), f"records in {topic}")
        topics.configure(connection, topic, {"segment.ms": 1000, "min.cleanable.dirty.ratio": 0.0})
        written = {partition for partition, _ in before}
        wait_for(
            lambda t=topic, b=before, w=written: {p for p, _ in b - places(t)} == w,
            f"{topic} to be compacted",
            every=1,
        )
        topics.configure(connection, topic, {"segment.ms": 10_000})
    for worker in list(run.fleet.workers):
        run.fleet.kill(worker)
        run.fleet.add()


def lose_group_offsets(run):
    """Delete the lag group, or rewind it to the start, just as a worker dies."""
    run.fleet.kill(run.victim())
    client, group = topics.admin(run.connection), f"{run.connection.prefix}.worker"
    start = [
        TopicPartition(topic, partition, 0)
        for topic in run.connection.topics[:2]
        for partition in range(run.fleet.slots)
    ]

    def is_lost():
        if run.dealt["lose_group_offsets"] % 2:
            asked = client.alter_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(group, start)]
            )
        else:
            asked = client.delete_consumer_groups([group])
        return asked[group].exception() is None

    wait_for(is_lost, f"the offsets of {group} to go")
    run.fleet.add()


def lag_one_shard(run):
    """Hold one partition of rewards back with an open transaction, for longer than the window.

    The rewards that pile up behind it are mostly other shards', since the load misroutes them.
    """
    run.victim()
    partition = run.pick(range(run.fleet.slots))
    with topics.held_back(run.connection, run.connection.topics.rewards, partition):
        time.sleep(_PAST_THE_WINDOW)


def registry_outage(run):
    """Until a worker has met a schema that it cannot look up, and for longer than the window."""
    run.victim()
    run.shop.registry.down()
    wait_for(lambda: run.fleet.metric("armstream_source_stuck"), "a stuck source", every=0.5)
    time.sleep(_PAST_THE_WINDOW)
    run.shop.registry.up()


def relearn_and_kill(run):
    """Give an experiment's feature another range, which needs a new model."""
    features = {"x": {"min": 0, "max": 2 + run.dealt["relearn_and_kill"]}}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump({"experiments": {REPAIRED: _REPAIRED_DEFINITION | {"features": features}}}, file)
        file.flush()
        _repair_through_kills(run, "apply", file.name, "--relearn", REPAIRED)


def void_and_kill(run):
    """Void a period whose first decisions have their outcomes, and whose last are yet to come."""
    run.victim()
    start, until = (spelt(round(1000 * (time.time() + seconds))) for seconds in (-8, 4))
    _repair_through_kills(run, "void", REPAIRED, "--from", start, "--until", until)


def _repair_through_kills(run, *arguments):
    """kill -9 the command once it has announced itself, and in its next run, kill -9 a worker."""

    def start():
        command, variables = [*ARMSTREAM, *arguments], environment(run.connection)
        process = subprocess.Popen(command, env=variables, stdin=DEVNULL, stdout=DEVNULL)
        running.enter_context(process)
        running.callback(process.kill)
        return process

    def announced(process):
        def has_announced():
            keys = (record.key for record in experiments.poll())
            return any(key.startswith(RELEARNING_KEY) for key in keys) or process.poll() is not None

        wait_for(has_announced, "the announcement", timeout=5 * PATIENCE, every=0)
        return process

    with ExitStack() as running:
        experiments = topics.Reader(run.connection, run.connection.topics.experiments)
        list(running.enter_context(experiments).to_end())
        announced(start()).kill()
        process = announced(start())
        kill_worker(run)
        # It may give up while the slots move, and must then have changed nothing.
        if process.wait(5 * PATIENCE):
            run.fleet.settle()
            assert start().wait(5 * PATIENCE) == 0


def starve_worker(run):
    with run.victim().starved(0.03):
        time.sleep(_PAST_THE_WINDOW)


def throttle_workers(run):
    """A quota far below what the load needs. The cluster must be an AdjustableCluster."""
    run.cluster.limit_workers(100_000)
    time.sleep(_PAST_THE_WINDOW)
    run.cluster.limit_workers(10**12)


def delay_requests(run):
    """Some of the workers' requests take up to a second longer."""

    def relay(request):
        if run.chance(0.1):
            time.sleep(seconds := run.pick(range(1000)) / 1000)
            delays.append(seconds)
        return request.deliver()

    delays = []
    _relay_until(run, relay, lambda: len(delays) >= 20)


def break_connections(run):
    """Some of the workers' requests lose their connection, before the broker has them or after."""

    def relay(request):
        if not run.chance(0.05):
            return request.deliver()
        broken.append(request.deliver() if run.chance(0.5) else None)

    broken = []
    _relay_until(run, relay, lambda: len(broken) >= 20)


def deliver_requests_late(run):
    """Requests of transactions lose their connection, and reach the broker in a later transaction.

    Each comes just ahead of one of its slot's batches, where it could end a transaction halfway.
    """

    def relay(request):
        slot = request.slot
        if request.kind in TRANSACTIONAL and slot not in held and run.chance(0.15):
            held[slot] = request
            return None
        if request.kind == PRODUCE and run.chance(0.3) and (late := held.pop(slot, None)):
            late.deliver_late()
            delivered[late.kind] += 1
            # The broker takes a moment to end a transaction in its partitions.
            time.sleep(0.1)
        return request.deliver()

    held, delivered = {}, Counter()
    _relay_until(run, relay, lambda: delivered[END_TRANSACTION] >= 4)
    for request in list(held.values()):
        request.deliver_late()


# Aborted input is not listed, because the load sends it all the time.
ON_ONE_BROKER = (
    kill_worker,
    lag_one_shard,
    registry_outage,
    terminate_worker,
    break_connections,
    deliver_requests_late,
    pause_worker,
    add_or_remove_worker,
    lose_group_offsets,
    add_or_remove_worker,
    relearn_and_kill,
    restart_brokers,
    void_and_kill,
    compact_state,
    worker_outage,
)


def _relay_until(run, relay, is_enough):
    _wait_for_start_up(run)
    run.proxy.relay = relay
    wait_for(is_enough, "the proxy to deal its faults")
    run.proxy.mend()


def _wait_for_start_up(run):
    """A worker that finds no broker at start-up ends, and nothing here would start it again."""
    for worker in run.fleet.workers:
        worker.ready()


def _wait_for_decisions(run):
    """Until every slot has committed again."""

    def ends():
        return topics.end_offsets(run.connection, run.connection.topics.decisions).items()

    before = dict(ends())
    wait_for(
        lambda: all(end > before[partition] + 2 for partition, end in ends()),
        "decisions in every partition",
        every=0.5,
    )


def _wait_for_replicas(run):
    client = topics.admin(run.connection)

    def are_in_sync():
        found = client.list_topics(timeout=PATIENCE).topics.values()
        partitions = itertools.chain.from_iterable(topic.partitions.values() for topic in found)
        return all(len(partition.isrs) == run.cluster.nodes for partition in partitions)

    wait_for(are_in_sync, "every replica to catch up", every=0.5)
