"""`evaluate` on rankings of two from four arms, where every policy's value is known exactly.

python -m benchmarks.estimates.ranked
"""

from itertools import permutations

import numpy as np

from armstream.offline.evaluate.players import ModelPlayer
from armstream.offline.evaluate.rounds import Rounds, in_blocks
from armstream.offline.evaluate.run import answer
from armstream.offline.evaluate.setup import Question
from armstream.offline.logs.log import Log
from armstream.offline.logs.outcome import LoggedOutcome, Placed
from armstream_schemas import parse_experiment
from benchmarks.estimates.tables import head, row

ARMS = ("a", "b", "c", "d")
CLICKS = dict(zip(ARMS, (0.9, 0.6, 0.3, 0.1), strict=True))
# How much each policy likes each arm. It draws in proportion, from the arms that are left.
LOGGER = dict(zip(ARMS, (6, 2, 1, 1), strict=True))
EVEN = dict.fromkeys(ARMS, 1)
PAIRS = list(permutations(ARMS, 2))
SHELF = parse_experiment("shelf", {"arms": "any", "positions": 2})


def chances(likes, pair):
    """Of each position, given the one above."""
    first, second = (likes[arm] for arm in pair)
    return first / sum(likes.values()), second / (sum(likes.values()) - first)


def marginal(likes, arm, position):
    return sum(np.prod(chances(likes, pair)) for pair in PAIRS if pair[position] == arm)


def means(pair, cascade):
    """In a cascade, a good first arm takes clicks from the second."""
    first, second = (CLICKS[arm] for arm in pair)
    return np.array([first, second * (1 - first if cascade else 0.5)])


def truth(likes, cascade):
    by_position = sum(np.prod(chances(likes, it)) * means(it, cascade) for it in PAIRS)
    return {1: by_position[0], 2: by_position[1], None: by_position.sum()}


def pages(count, cascade, seed=0):
    rng = np.random.default_rng(seed)
    for at in rng.choice(len(PAIRS), count, p=[np.prod(chances(LOGGER, it)) for it in PAIRS]):
        yield PAIRS[at], (1.0 * (rng.random(2) < means(PAIRS[at], cascade))).tolist()


def rankings(count, seed=0):
    rows = []
    for pair, clicks in pages(count, cascade=True, seed=seed):
        ranking = tuple(map(Placed, pair, clicks, chances(LOGGER, pair)))
        rows.append(LoggedOutcome(arm=pair[0], reward=sum(clicks), arms=ARMS, ranking=ranking))
    return rows


def marginal_rows(count, seed=0):
    known = {(arm, at): float(marginal(LOGGER, arm, at)) for arm in ARMS for at in (0, 1)}
    return [
        LoggedOutcome(arm=arm, reward=clicks[at], probability=known[arm, at], position=at)
        for pair, clicks in pages(count, cascade=False, seed=seed)
        for at, arm in enumerate(pair)
    ]


def learned_truth(rows, cascade):
    """What SHELF's policy earns, by position, as it learns from the rows a block at a time."""
    learner, earned = ModelPlayer(SHELF), np.zeros(2)
    asked = Rounds(rankings(len(ARMS) + 1), 2, {})
    # A row for what is left below each arm, and one for the first position.
    left = ~np.eye(len(ARMS) + 1, len(ARMS), dtype=bool)
    for rounds in in_blocks(rows, SHELF):
        *below, first = learner.chances(asked, left)
        for pair in PAIRS:
            one, two = map(ARMS.index, pair)
            earned += len(rounds.rows) * first[one] * below[one][two] * means(pair, cascade)
        learner.learn(rounds.shown())
    earned /= len(rows)
    return {1: earned[0], 2: earned[1], None: earned.sum()}


def coverage(runs=100, count=1_500):
    """How often each 95% interval covers the truth: first position, second, whole ranking."""
    head("Probabilities", "Policy", "IPS", "Self-normalised", "Doubly robust")
    for kind, cascade in ("conditional", True), ("marginal", False):
        covered = {"uniform": [], "squarecb": []}
        for seed in range(runs):
            log = Log("log", (rankings if cascade else marginal_rows)(count, seed))
            question = Question(from_file={"squarecb": SHELF}, probabilities=kind)
            results = answer(log, question).results
            truths = {"uniform": truth(EVEN, cascade), "squarecb": learned_truth(log.rows, cascade)}
            for it in results:
                if it.policy in truths:
                    true, estimates = truths[it.policy][it.position], (it.ips, it.snips, it.dr)
                    covered[it.policy].append([of.lower <= true <= of.upper for of in estimates])
        for policy, found in covered.items():
            shares = np.reshape(found, (runs, 3, 3)).mean(axis=0).T
            row(kind, policy, *(" / ".join(f"{100 * it:.0f}" for it in own) for own in shares))


if __name__ == "__main__":
    coverage()
