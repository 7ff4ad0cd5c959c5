"""Recognise a definition that only adds categories, which a stored model can take in."""

from armstream_schemas import Experiment
from armstream_schemas.resolve import policy_class


def with_new_categories(old: Experiment, new: Experiment) -> Experiment:
    """`old`, with each category that only `new` lists put at the end of its feature's list."""
    added, coming = dict(old.added_categories), new.category_lists
    for path, categories in old.category_lists.items():
        known = set(map(str, categories))
        if fresh := [value for value in coming.get(path, ()) if str(value) not in known]:
            added[path] = added.get(path, []) + fresh
    return old.with_categories(added)


def can_take_them(experiment: Experiment) -> bool:
    """Whether its policy's model can be given the categories that were added to it."""
    return bool(policy_class(experiment.policy_name).takes_new_categories(experiment))
