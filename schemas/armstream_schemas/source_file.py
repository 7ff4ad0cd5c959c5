"""Read sources from YAML or from plain values, and say where a mistake is."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from armstream_schemas import limits
from armstream_schemas.errors import ArmstreamError
from armstream_schemas.experiment_file import (
    ExperimentFile,
    parse_all,
    parse_experiment,
    read_sections,
)
from armstream_schemas.key_hints import source_key_hint
from armstream_schemas.source import Source
from armstream_schemas.source_checks import expression_problem
from armstream_schemas.yaml_text import read_scalars

_CHOICES = {".format": "json, avro or protobuf", ".start": "latest or earliest"}
# Left empty, each of these would be taken for a key that is not there.
_OPTIONAL = {
    "": ["where"],
    "rewards.": ["arm", "reward_id", "time"],
    "contexts.": ["unit", "item", "arms"],
}


def load_file(path: Path | str) -> ExperimentFile:
    """Read and check a file's experiments and sources. It is read once, so it may be a pipe."""
    sections = read_sections(path)
    return ExperimentFile(
        parse_all(path, sections["experiments"], parse_experiment),
        parse_all(path, sections["sources"], parse_source),
    )


def load_sources(path: Path | str) -> dict[str, Source]:
    """Read and check every source in a file. Raises ArmstreamError."""
    return parse_all(path, read_sections(path)["sources"], parse_source)


def parse_source(name: str, given: Any) -> Source:
    """Check one source, given as a mapping or a Source."""
    where = f"sources.{name}"
    if not isinstance(name, str) or not 0 < len(name) <= limits.NAME_CHARS:
        raise ArmstreamError(f"{where:.80}: a name is text of 1 to {limits.NAME_CHARS} characters")
    if isinstance(given, Source):
        given = spell_source(given)
    for place in _empty_keys(given) if isinstance(given, dict) else ():
        raise ArmstreamError(f"{where}.{place}: is empty; give it an expression, or remove it")
    given = read_scalars(where, given, Source)
    try:
        source = msgspec.convert(given, Source, strict=False)
    except msgspec.ValidationError as error:
        raise ArmstreamError(_explain(where, error)) from None
    for place, text in source.expressions():
        if problem := expression_problem(text):
            raise ArmstreamError(f"{where}.{place}: {problem}")
    return source


def spell_source(source: Source) -> dict[str, Any]:
    """The definition as a file would spell it, without its defaults."""
    spelt: dict[str, Any] = msgspec.to_builtins(source)
    return spelt


def _empty_keys(given: dict[str, Any]) -> Iterator[str]:
    for prefix, keys in _OPTIONAL.items():
        if isinstance(part := given.get(prefix[:-1]) if prefix else given, dict):
            yield from (prefix + key for key in keys if part.get(key, "given") in (None, ""))


def _explain(where: str, error: Exception) -> str:
    problem, _, path = str(error).partition(" - at `$")
    path = path.rstrip("`")
    where += path
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return f"{where}.{unknown[1]}: unknown key{source_key_hint(unknown[1], path[1:])}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"{where}: needs the key {missing[1]!r}"
    if path in _CHOICES:
        return f"{where}: must be {_CHOICES[path]}"
    if path == ".topic":
        return f"{where}: a topic's name has only letters, digits, dots, dashes and underscores"
    if path == ".rewards.experiments" and "Expected `array`," in problem:
        return f"{where}: must be a list, as in [coupon]"
    # Scalars are read as text, so "got `str`" says nothing.
    problem = problem.removesuffix(", got `str`")
    return f"{where}.{problem}" if re.match(r"[a-z_]+: ", problem) else f"{where}: {problem}"
