"""Read a YAML file with every scalar as text, and then read each as the type of its setting.

An arm's value has no declared type, so it alone gets those of YAML 1.2.
"""

import math
import re
import unicodedata
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import inspect
from ruamel.yaml import YAML
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from armstream_schemas import limits
from armstream_schemas.errors import ArmstreamError

# What text gains when it is copied from a web page: spaces that YAML takes for letters.
_SPACE = "[\u00a0\u1680\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]"
# Within a name such a space may be meant. At its ends, or beside YAML's own marks, it is not.
_STRAY_SPACE = re.compile(f"(?:^ *-?|:)({_SPACE})|({_SPACE})(?:$|#)")
# A word processor's dashes and quotes, and the punctuation of East Asian keyboards.
_LOOK_ALIKE = re.compile(f"{_SPACE}|[\u2010-\u2015\u2018-\u201f\u2212\uff0c\uff1a]")
_PROBLEMS = {
    "'\\t'": "a tab: YAML is indented with spaces",
    "expected ':'": "a key needs a colon and a space after it, as in paused: true",
    "another document": "a second document starts here; put everything in one",
    "expected <block end>": "this line is not indented like those beside it",
    "cannot start any token": "{}; put the text in quotes",
    "undefined alias": "{}; put text that starts with * in quotes",
}
_BOOLEANS = dict.fromkeys(["true", "yes", "on", "1"], True)
_BOOLEANS |= dict.fromkeys(["false", "no", "off", "0"], False)
_TAG = "tag:yaml.org,2002:"


class _AsJson(SafeConstructor):
    """Makes JSON's types. Dates and keys stay text."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, MappingNode):
            self.flatten_mapping(node)
            for key, _ in node.value:
                if isinstance(key, ScalarNode):
                    key.tag = f"{_TAG}str"
        return super().construct_mapping(node, deep)

    def construct_text(self, node: Any) -> str:
        text: str = self.construct_yaml_str(node)
        if not node.style and (stray := _STRAY_SPACE.search(text)):
            problem = (
                f"YAML takes {_name(stray[stray.lastindex or 0])} in {text!r:.60} for a letter: "
                "retype it, or if it is meant, put the text in quotes"
            )
            raise ConstructorError(problem=problem, problem_mark=node.start_mark)
        try:
            # JSON spells an emoji as two escapes, which YAML's reader leaves apart.
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            problem = f"{text!r:.60} has half of a character"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None


class _AsTyped(SafeConstructor):
    """Leaves scalars as text, so that an arm called 14.90 keeps its zero."""

    def construct_document(self, node: Any) -> Any:
        arms = [
            arm
            for experiments in self._under(node, "experiments")
            for experiment in self._under(experiments)
            for listed in self._under(experiment, "arms")
            if isinstance(listed, SequenceNode)
            for arm in listed.value
        ]
        for arm in {id(arm): arm for arm in arms if any(self._under(arm, "value"))}.values():
            # An alias may share the value's own node with a name, so it is wrapped, not changed.
            arm.value = [
                (key, Node("!json", value, None, None) if key.value == "value" else value)
                for key, value in arm.value
            ]
        return super().construct_document(node)

    def construct_json(self, node: Any) -> Any:
        return _AsJson(loader=self.loader).construct_document(node.value)

    def _under(self, node: Node, key: str | None = None) -> Iterator[Node]:
        """A mapping's values, or only those of one key."""
        if isinstance(node, MappingNode):
            self.flatten_mapping(node)
            yield from (value for name, value in node.value if key in (None, name.value))


for _tag in ("str", "timestamp", "value"):
    _AsJson.add_constructor(_TAG + _tag, _AsJson.construct_text)
for _tag in ("str", "bool", "int", "float", "timestamp"):
    _AsTyped.add_constructor(_TAG + _tag, _AsJson.construct_text)
_AsTyped.add_constructor("!json", _AsTyped.construct_json)


def read_yaml(path: Path) -> Any:
    """Mappings, lists, text and None. Raises ArmstreamError, with the line where it is known."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _AsTyped
    yaml.max_depth = limits.NESTING
    try:
        if path.stat().st_size > limits.EXPERIMENT_FILE_BYTES:
            raise ArmstreamError(f"larger than {limits.EXPERIMENT_FILE_BYTES:,} bytes")
        content = path.read_bytes()
        return yaml.load(content)
    except OSError as error:
        raise ArmstreamError(error.strerror) from None
    except MarkedYAMLError as error:
        raise ArmstreamError(_explain(error, content)) from None
    except (YAMLError, TypeError, ValueError) as error:
        raise ArmstreamError(f"not YAML in UTF-8: {str(error).splitlines()[0]}") from None


def read_scalars(where: str, value: Any, kind: Any) -> Any:
    """`value`, with the numbers, booleans and choices of the type `kind` read from their text.

    msgspec knows only JSON's spellings, and does not say which text it refused. Whatever else is
    wrong is left for it to find. Raises ArmstreamError.

    >>> read_scalars("e", {"range": [".5", "1_000"]}, dict[str, list[float]])
    {'range': [0.5, 1000.0]}
    """
    return _read(where, value, _type_info(kind))


_type_info = cache(inspect.type_info)


def _read(where: str, value: Any, info: inspect.Type) -> Any:
    allowed = _alternatives(info)
    for kind in allowed:
        if isinstance(kind, inspect.StructType) and isinstance(value, Mapping):
            types = {field.encode_name: field.type for field in kind.fields}
            return {
                key: _read(f"{where}.{key}", part, types[key]) if key in types else part
                for key, part in value.items()
            }
        if isinstance(kind, inspect.DictType) and isinstance(value, Mapping):
            inner = kind.value_type
            return {key: _read(f"{where}.{key}", part, inner) for key, part in value.items()}
        if isinstance(kind, inspect.ListType) and isinstance(value, list):
            return [_read(f"{where}[{at}]", part, kind.item_type) for at, part in enumerate(value)]
        if isinstance(kind, inspect.TupleType) and isinstance(value, list):
            known = enumerate(zip(value, kind.item_types, strict=False))
            read = [_read(f"{where}[{at}]", part, inner) for at, (part, inner) in known]
            return read + value[len(read) :]
    return _read_scalar(where, value, allowed) if isinstance(value, str | float) else value


def _read_scalar(where: str, value: str | float, allowed: list[inspect.Type]) -> Any:
    kinds, word = {type(kind) for kind in allowed}, str(value).lower()
    choices = [
        choice
        for kind in allowed
        if isinstance(kind, inspect.LiteralType)
        for choice in kind.values
    ]
    if inspect.StrType in kinds or value in choices or word == "null":
        return value
    if word in choices:
        return word
    # A policy's option may have a union of scalars, which only msgspec can choose among.
    scalars = kinds - {inspect.NoneType, inspect.StructType, inspect.DictType, inspect.ListType}
    if scalars in ({inspect.FloatType}, {inspect.IntType}):
        return _read_number(where, value)
    if scalars == {inspect.BoolType}:
        if word not in _BOOLEANS:
            raise ArmstreamError(f"{where}: {value!r:.60} is not true or false")
        return _BOOLEANS[word]
    return value


def _read_number(where: str, value: str | float) -> float:
    # YAML writes infinity as .inf, and a word processor has a minus sign of its own.
    text = re.sub(r"\.(?=inf|nan)", "", str(value).lower()).replace("\u2212", "-")
    try:
        number = float(text)
    except ValueError:
        raise ArmstreamError(
            f"{where}: {value!r:.60} is not a number: write it as in 0.05 or 1500, "
            "with no comma, unit or percent sign"
        ) from None
    if not math.isfinite(number):
        raise ArmstreamError(f"{where}: {value!r:.60} is not a finite number")
    return int(text) if text.isdecimal() and len(text) < 100 else number


def _alternatives(info: inspect.Type) -> list[inspect.Type]:
    if isinstance(info, inspect.Metadata):
        return _alternatives(info.type)
    if isinstance(info, inspect.UnionType):
        return [kind for member in info.types for kind in _alternatives(member)]
    return [info]


def _explain(error: MarkedYAMLError, content: bytes) -> str:
    problem, line = str(error.problem).partition(" with value")[0], error.problem_mark.line
    if "expected ':'" in problem:
        line = error.context_mark.line  # The reader notices only on a later line.
    if not isinstance(error, ConstructorError):
        lines = content.removeprefix(BOM_UTF8).splitlines()
        # The reader may have taken the line before for the start of a long scalar.
        for number in range(max(line - 1, 0), min(line + 1, len(lines))):
            text = lines[number].decode(errors="replace").partition(" #")[0]
            found = _STRAY_SPACE.search(text) or (number == line and _LOOK_ALIKE.search(text))
            if found and not text.startswith("#"):
                character = _name(found[found.lastindex or 0])
                return f"line {number + 1}: YAML takes {character} for a letter: retype it"
    advice = next((text for sign, text in _PROBLEMS.items() if sign in problem), "{}")
    return f"line {line + 1}: {advice.format(problem)}"


def _name(character: str) -> str:
    return f"the {unicodedata.name(character).lower()} (U+{ord(character):04X})"
