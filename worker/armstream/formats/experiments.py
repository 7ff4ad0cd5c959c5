"""An experiment as the `experiments` topic stores it. A record means the same to every release."""

import zlib
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream.formats import upgrade as first_release
from armstream_schemas.errors import ArmstreamError
from armstream_schemas.experiment import Experiment
from armstream_schemas.experiment_file import check_and_resolve, to_experiment
from armstream_schemas.resolve import model_basis, tuning_of, untuned

TUNING_HEADER = "armstream-tuning"


def read_stored(name: str, value: bytes, tuning: bytes | None = None) -> Experiment:
    """Check a record, and fill in what it leaves out as 0.1.0 did. Raises ArmstreamError.

    `tuning` is the value of its TUNING_HEADER.
    """
    try:
        record = msgspec.json.decode(value)
        options = msgspec.json.decode(tuning or b"{}", type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise ArmstreamError(f"experiments.{name}: {error}") from None
    stored = to_experiment(name, _with_first_settings(record))
    stored = _with_first_policy(stored, options)
    grace = stored.reward.grace or first_release.default_grace(stored)
    resolved = check_and_resolve(name, replace(stored, reward=replace(stored.reward, grace=grace)))
    if not _is_spelt_out(record):
        return resolved
    # An option that the policy has gained since must not become part of the lineage.
    return replace(resolved, policy=_only(resolved.policy, stored.policy))


def write_stored(experiment: Experiment) -> bytes:
    """The record of a resolved experiment. 0.1.0 reads it unless it uses something newer."""
    record = msgspec.to_builtins(untuned(experiment))
    reward = _without_unused(record["reward"], experiment.reward, first_release.REWARD)
    record = _without_unused(record, experiment, first_release.SETTINGS)
    return msgspec.json.encode(record | {"reward": reward})


def write_tuning(experiment: Experiment) -> bytes:
    """The value of the record's TUNING_HEADER."""
    return msgspec.json.encode(tuning_of(experiment))


def lineage_of(experiment: Experiment) -> str:
    """Names the model that a stored experiment needs.

    It is the epoch and a checksum, so that a program that publishes other features under the same
    epoch gets a fresh model instead of a broken one.
    """
    basis = msgspec.json.encode(model_basis(experiment), order="deterministic")
    return f"{experiment.epoch}-{zlib.crc32(basis):08x}"


def _with_first_settings(record: Any) -> Any:
    """What is not a mapping is left as it is, to be refused with the usual message."""
    if not isinstance(record, dict) or not isinstance(record.get("reward", {}), dict):
        return record
    reward = first_release.REWARD | record.get("reward", {})
    return first_release.SETTINGS | record | {"reward": reward}


def _with_first_policy(stored: Experiment, tuning: dict[str, Any]) -> Experiment:
    stored = replace(stored, policy=stored.policy or first_release.default_policy(stored))
    defaults = first_release.default_options(stored) or {}
    # A tuning option of a later release is passed over, as 0.1.0 passes over ours.
    known = first_release.TUNING.get(stored.policy_name, {})
    options = defaults | {key: tuning.get(key, it) for key, it in known.items()}
    options |= stored.policy_options
    if stored.policy_name == "ucb-tree":  # The one policy for which null asks for the default.
        options |= {key: value for key, value in defaults.items() if options[key] is None}
    return replace(stored, policy={"name": stored.policy_name, **options})


def _is_spelt_out(record: dict[str, Any]) -> bool:
    """Whether `apply` wrote the record, so that it has every option that its policy then had."""
    return (
        record.keys() >= first_release.SETTINGS.keys()
        and isinstance(record["policy"], dict)
        and record["reward"].get("grace") is not None
    )


def _only(resolved: Any, stored: Any) -> Any:
    """`resolved` without the keys that `stored` lacks, at any depth."""
    if isinstance(resolved, dict) and isinstance(stored, dict):
        return {key: _only(value, stored[key]) for key, value in resolved.items() if key in stored}
    return resolved


def _without_unused(
    record: dict[str, Any], struct: msgspec.Struct, first_keys: dict[str, Any]
) -> dict[str, Any]:
    unused = {
        field.encode_name
        for field in msgspec.structs.fields(struct)
        if field.encode_name not in first_keys and getattr(struct, field.name) == _default(field)
    }
    return {key: value for key, value in record.items() if key not in unused}


def _default(field: msgspec.structs.FieldInfo) -> Any:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
