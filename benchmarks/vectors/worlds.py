"""Vectors, and each arm's mean reward for each of them."""

import numpy as np


def labelled(path):
    """Texts that `embed.py` embedded. Choosing a text's own label earns 1, and any other 0."""
    stored = np.load(path)
    return stored["vectors"], np.eye(10)[stored["labels"]]


def clicks(seed, rounds, length, shared, rate, effect):
    """Made-up vectors on 20 topics, which change each arm's odds of a click.

    As in many embeddings, all vectors have a `shared` part of their squared length in common.
    """
    rng = np.random.default_rng(seed)
    topics = rng.normal(size=(rounds, 20))
    own = topics @ rng.normal(size=(20, length)) / 20**0.5 + rng.normal(size=(rounds, length))
    vectors = (
        shared**0.5 * rng.normal(size=length) + ((1 - shared) / 2) ** 0.5 * own
    ) / length**0.5
    odds = np.log(rate / (1 - rate)) + 0.3 * rng.normal(size=10)
    odds = odds + effect * topics @ rng.normal(size=(20, 10)) / 20**0.5
    return vectors, 1 / (1 + np.exp(-odds))
