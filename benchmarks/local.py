"""Deciding in the application, beside the round trip and Vowpal Wabbit.

    python -m benchmarks.local [--decisions 6000] [--runs 3] [--rate 2000] [--pauses] [--outage 120]

One broker and one worker run on this machine. Decisions are made `--rate` a second in short bursts,
and the contestants take turns, so that each meets the same noise. Vowpal Wabbit's figure is its
Python `predict`, with the formatting of the features and a draw. The target is judged on the
median of the runs' ratios. `--pauses` also times a pause on its way to 16 clients, and `--outage`
stops the broker for so many seconds, under an experiment with a 10 s window.
"""

import argparse
import random
import resource
import statistics
import time
from contextlib import ExitStack, suppress

import vowpalwabbit

from armstream.admin.experiments import apply_experiments
from armstream_producers import Client
from armstream_schemas import ArmstreamError
from benchmarks.estimates.tables import head, row
from testkit import topics
from testkit.kafka import FAST_JVM, Cluster
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker

ARMS = list("abcdefghij")
FEATURES = [f"x{number}" for number in range(8)]
AT_ONCE = {"window": "1m", "learn": "on_reward", "default": None}
EXPERIMENTS = {
    "thompson": {"arms": ARMS, "policy": "thompson", "reward": AT_ONCE},
    "kernel-ucb": {
        "arms": ARMS,
        "policy": "kernel-ucb",
        "features": {name: {"min": 0, "max": 1} for name in FEATURES},
        "reward": AT_ONCE,
    },
}
BURST = 20
TURNS = 10
PAUSED_CLIENTS = 16
LOCAL, QUICKEST = "Local `decide`", "Vowpal Wabbit, `--cb_explore`"
# The most that a local decision may take, as a multiple of Vowpal Wabbit's quickest.
TARGETS = {"thompson": 1, "kernel-ucb": 2.5}


def some_features(name):
    return None if name == "thompson" else {it: round(random.random(), 3) for it in FEATURES}


def reward_of(arm):
    return random.random() < 0.1 + 0.02 * ARMS.index(arm)


def wabbit(name, *, with_arm_features):
    """A trained model's `decide(features)`, in Vowpal Wabbit's quickest form or its usual one."""
    options = "--cb_explore_adf -q ca" if with_arm_features else f"--cb_explore {len(ARMS)}"
    model = vowpalwabbit.Workspace(f"{options} --quiet")
    actions = [f"|a {arm}" for arm in ARMS]

    def text(features):
        return "|c " + " ".join([f"{key}:{value}" for key, value in (features or {}).items()])

    def decide(features):
        example = [f"shared {text(features)}", *actions] if with_arm_features else text(features)
        return random.choices(ARMS, model.predict(example))[0]

    for _ in range(1_000):
        arm, context = random.randrange(len(ARMS)), text(some_features(name))
        cost, labelled = -int(reward_of(ARMS[arm])), actions.copy()
        labelled[arm] = f"0:{cost}:0.1 {actions[arm]}"
        model.learn(
            [f"shared {context}", *labelled]
            if with_arm_features
            else f"{arm + 1}:{cost}:0.1 {context}"
        )
    return decide


def timed(decide, name, count, rate):
    """Each call's microseconds, and the CPU of the whole process for each."""
    contexts, times = [some_features(name) for _ in range(count)], []
    started, cpu = time.monotonic(), time.process_time()
    for number, features in enumerate(contexts):
        if number % BURST == 0:
            time.sleep(max(started + number / rate - time.monotonic(), 0))
        before = time.perf_counter()
        decide(features)
        times.append((time.perf_counter() - before) * 1e6)
    return times, (time.process_time() - cpu) * 1e6 / count


def train(client, name):
    for _ in range(20):
        contexts = [{"experiment": name, "features": some_features(name)} for _ in range(100)]
        for decision in client.decide_many(contexts):
            client.reward(decision, reward_of(decision.arm))
        client.flush()
    wait_for(lambda: client.decide(name, some_features(name)).model, "a model")


def latency(connection, name, options):
    """Print a row for each contestant, and return each run's ratio of ours to the quickest."""
    with Client(connection, local=[name]) as client:
        train(client, name)
        contestants = {
            LOCAL: lambda features: client.decide(name, features),
            QUICKEST: wabbit(name, with_arm_features=False),
            "Vowpal Wabbit, `--cb_explore_adf`": wabbit(name, with_arm_features=True),
        }
        runs = {label: [] for label in contestants}
        for _ in range(options.runs * TURNS):
            for label, decide in contestants.items():
                runs[label].append(timed(decide, name, options.decisions // TURNS, options.rate))
                client.flush()
    with Client(connection) as client:
        runs["Round trip"] = [
            timed(lambda it: client.decide(name, it, timeout=PATIENCE), name, 300, options.rate)
        ]
    local = None
    for label, turns in runs.items():
        times = [it for its_times, _ in turns for it in its_times]
        p50, p99 = statistics.median(times), statistics.quantiles(times, n=100)[-1]
        local = local or p50
        cpu = f"{statistics.mean(cpu for _, cpu in turns):,.0f}" if "Wabbit" not in label else ""
        row(f"`{name}`", label, f"{p50:,.1f}", f"{p99:,.0f}", cpu, f"{p50 / local:,.2f}")

    def p50_of(label, run):
        turns = runs[label][run * TURNS : (run + 1) * TURNS]
        return statistics.median(taken for times, _ in turns for taken in times)

    return [p50_of(LOCAL, run) / p50_of(QUICKEST, run) for run in range(options.runs)]


def judge(ratios):
    head("Local `decide` ÷ Vowpal Wabbit's quickest", "Runs", "Median", "Target", "Verdict")
    for name, runs in ratios.items():
        ratio, each = statistics.median(runs), ", ".join(f"{run:.2f}" for run in runs)
        verdict = "met" if ratio <= TARGETS[name] else "**missed**"
        row(f"`{name}`", each, f"{ratio:.2f}", f"at most {TARGETS[name]}", verdict)


def pauses(connection):
    """Seconds from the end of `apply` until the last client has taken up a pause, or its end."""
    seconds = []
    with ExitStack() as stack:
        clients = [Client(connection, local=["thompson"]) for _ in range(PAUSED_CLIENTS)]
        for client in clients:
            stack.callback(client.close)
        for paused in [True, False] * 5:
            changed = {"thompson": EXPERIMENTS["thompson"] | {"paused": paused}}
            apply_experiments(connection, changed)
            started = time.monotonic()
            for client in clients:
                while (client.decide("thompson").reason == "paused") != paused:
                    time.sleep(0.002)
            seconds.append(time.monotonic() - started)
    head("Clients", "A pause reaches the last: median s", "Longest s")
    row(PAUSED_CLIENTS, f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}")


def outage(cluster, options):
    connection = cluster.connection()
    with Worker(connection), Client(connection, local=True) as client:
        client.apply("outage", {"arms": ARMS, "reward": {"window": "10s"}})
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        cluster.kill()
        made = int(options.outage * options.rate)
        timed(lambda _: client.reward(client.decide("outage"), 1), "thompson", made, options.rate)
        growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1024
        cluster.start()
        kept, started = made - client.dropped // 2, time.monotonic()
        # It raises for what was dropped.
        with suppress(ArmstreamError):
            client.flush(PATIENCE)
        sent_in = time.monotonic() - started
        with topics.Reader(connection, connection.topics.outcomes) as reader:
            outcomes = reader.wait(kept)
        zeros = sum(it["reward"] != 1 for it in outcomes)
    figures = {
        "Outage s": options.outage,
        "Decided": f"{made:,}",
        "Fitted the buffer": f"{kept:,}",
        "Outcomes": f"{len(outcomes):,}",
        "False zeros": zeros,
        "Memory grew, MiB": f"{growth:.0f}",
        "Sent afterwards in, s": f"{sent_in:.1f}",
    }
    head(*figures)
    row(*figures.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--decisions", type=int, default=6_000, help="in each run; 0 for none")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--pauses", action="store_true")
    parser.add_argument("--rate", type=float, default=2_000)
    parser.add_argument("--outage", type=int, default=0, metavar="SECONDS")
    options = parser.parse_args()
    with Cluster(jvm=FAST_JVM) as cluster:
        connection = cluster.connection()
        apply_experiments(connection, EXPERIMENTS)
        if options.decisions:
            with Worker(connection):
                head("Policy", "Decided by", "p50 µs", "p99 µs", "Client's CPU µs", "p50 ÷ local")
                judge({name: latency(connection, name, options) for name in EXPERIMENTS})
        if options.pauses:
            pauses(connection)
        if options.outage:
            outage(cluster, options)


if __name__ == "__main__":
    main()
