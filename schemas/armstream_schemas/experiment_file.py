"""Read experiments from YAML or from plain values, and say where a mistake is."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from armstream_schemas import limits
from armstream_schemas.errors import ArmstreamError, did_you_mean
from armstream_schemas.experiment import Action, Experiment, Feature, Metric, Name, RewardSettings
from armstream_schemas.key_hints import unknown_key_hint, wrong_level_hint
from armstream_schemas.resolve import policy_class, resolve
from armstream_schemas.setting_paths import given_keys
from armstream_schemas.source import Source
from armstream_schemas.yaml_text import read_scalars, read_yaml

T = TypeVar("T")

_MOST = {"experiments": limits.EXPERIMENTS, "sources": limits.SOURCES}


class ExperimentFile(msgspec.Struct, forbid_unknown_fields=True):
    """The file that `armstream apply` reads."""

    experiments: dict[Name, Experiment] = {}
    sources: dict[Name, Source] = {}


def load_experiments(path: Path | str) -> dict[str, Experiment]:
    """Read, check and resolve every experiment in a file. Raises ArmstreamError."""
    return parse_all(path, read_definitions(path), parse_experiment)


def parse_all(
    path: Path | str, definitions: dict[str, Any], parse: Callable[[str, Any], T]
) -> dict[str, T]:
    try:
        return {name: parse(name, given) for name, given in definitions.items()}
    except ArmstreamError as error:
        raise ArmstreamError(f"{path}: {error}") from None


def read_definitions(path: Path | str) -> dict[str, Any]:
    """The experiments of a file as they are written, not yet checked."""
    return read_sections(path)["experiments"]


def read_sections(path: Path | str) -> dict[str, dict[str, Any]]:
    """A file's `experiments` and `sources`. One that it lacks is empty."""
    try:
        document = read_yaml(Path(path))
        if not isinstance(document, dict) or not document.keys() & _MOST.keys():
            raise ArmstreamError(
                "must have the key 'experiments', with one entry an experiment, or 'sources'"
            )
        if stray := [key for key in document if key not in _MOST]:
            hint = did_you_mean(str(stray[0]), _MOST) or "; is it indented too little?"
            raise ArmstreamError(f"unknown key {stray[0]!r}{hint}")
        for key, entries in document.items():
            if not isinstance(entries, dict):
                one = "an experiment" if key == "experiments" else "a source"
                raise ArmstreamError(f"must have the key {key!r}, with one entry {one}")
            if len(entries) > _MOST[key]:
                raise ArmstreamError(f"more than {_MOST[key]:,} {key}")
    except ArmstreamError as error:
        raise ArmstreamError(f"{path}: {error}") from None
    return {key: document.get(key, {}) for key in _MOST}


def parse_experiment(name: str, given: Any) -> Experiment:
    """Check and resolve one experiment, given as a mapping or an Experiment."""
    experiment = check_and_resolve(name, to_experiment(name, given))
    is_parsed = isinstance(given, Experiment)
    experiment.given_keys = given.given_keys if is_parsed else given_keys(given)
    return experiment


def to_experiment(name: str, given: Any) -> Experiment:
    """The first half of `parse_experiment`: check everything but the policy."""
    where = f"experiments.{name}"
    if not isinstance(name, str) or not 0 < len(name) <= limits.NAME_CHARS:
        raise ArmstreamError(f"{where:.80}: a name is text of 1 to {limits.NAME_CHARS} characters")
    if isinstance(given, Experiment):
        given = msgspec.to_builtins(given)
    if not isinstance(given, Mapping) and (hint := wrong_level_hint(name)):
        raise ArmstreamError(f"{where}: not an experiment{hint}")
    given = read_scalars(where, given, Experiment)
    try:
        _check_named_parts(where, given)
        return msgspec.convert(given, Experiment, strict=False)
    except msgspec.ValidationError as error:
        raise ArmstreamError(_explain(where, error)) from None


def check_and_resolve(name: str, experiment: Experiment) -> Experiment:
    """The second half: let the policy check the experiment, and fill in the defaults."""
    where = f"experiments.{name}"
    try:
        options = policy_class(experiment.policy_name).Options
        policy = read_scalars(f"{where}.policy", experiment.policy, options)
        experiment = resolve(msgspec.structs.replace(experiment, policy=policy))
    except ValueError as error:
        raise ArmstreamError(_explain(where, error, "policy")) from None
    if len(msgspec.json.encode(experiment)) > limits.EXPERIMENT_BYTES:
        raise ArmstreamError(f"{where}: larger than {limits.EXPERIMENT_BYTES:,} bytes as JSON")
    return experiment


def _check_named_parts(where: str, given: Any) -> None:
    """Check features, actions and metrics one by one, as msgspec's paths leave out their names."""
    kinds: dict[str, Any] = dict.fromkeys(["features", "arm_features"], list[str | int] | Feature)
    kinds |= {"actions": Action, "metrics": Metric}
    for key, kind in kinds.items():
        parts = given.get(key) if isinstance(given, dict) else None
        for name, part in parts.items() if isinstance(parts, dict) else ():
            try:
                msgspec.convert(part, kind, strict=False)
            except msgspec.ValidationError as error:
                hint = "" if isinstance(part, dict | list) else wrong_level_hint(name)
                raise ArmstreamError(_explain(where, error, f"{key}.{name}") + hint) from None


def _explain(where: str, error: Exception, part: str = "") -> str:
    """Turn "problem - at `$.a.b`" into "where.part.a.b: problem"."""
    problem, _, path = str(error).partition(" - at `$")
    path = (part and f".{part}") + path.rstrip("`")
    where += path
    level = re.split(r"\W", path.removeprefix("."))[0]
    if option := re.fullmatch(r"(.* has no option '(\w+)')(.*)", problem):
        problem = option[1] + (wrong_level_hint(option[2], level) or option[3])
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        key = unknown[1] if unknown[1].isprintable() else repr(unknown[1])
        hint = "; put a space after the colon" if ":" in key else unknown_key_hint(key, level)
        return f"{where}.{key}: unknown key{hint}"
    if path == ".keep_features":
        return f"{where}: must be declared or all"
    if path == ".reward.by_unit":
        return f"{where}: must be first or last"
    if path == ".arms" and "enum" in problem:
        return f"{where}: must be a list, or any"
    if "length" in problem and (path == ".metrics" or problem.endswith("`$.metrics`")):
        return (
            f"{where}: at most {limits.METRICS} metrics, "
            f"each with a name of 1 to {limits.METRIC_NAME_CHARS} characters"
        )
    if choice := re.fullmatch(r"\.(reward|metrics\..+)\.(combine|learn|better)", path):
        owner = RewardSettings if choice[1] == "reward" else Metric
        choices = get_args(get_type_hints(owner)[choice[2]])
        return f"{where}: must be one of {', '.join(choices)}"
    # Scalars are read as text, so "got `str`" says nothing.
    problem = problem.removesuffix(", got `str`")
    return (
        f"{where}.{problem}" if re.match(r"[a-z_]+(\.\S+)?: ", problem) else f"{where}: {problem}"
    )
