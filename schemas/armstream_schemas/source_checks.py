"""Find the mistakes in a source that would otherwise show only as wrong rewards or contexts."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from armstream_schemas.errors import ArmstreamError, did_you_mean
from armstream_schemas.experiment import Experiment
from armstream_schemas.source import Source
from armstream_schemas.times import duration_ms

_SPELLING = "write text as 'paid', a number as `10`, and a field with a dash as \"order-id\""

_BOOLEANS = {"true": True, "false": False}
# By function, the argument that is nearly always given as text.
_TEXT_ARGUMENTS = {"contains": 1, "ends_with": 1, "join": 0, "starts_with": 1}


class BareWord(NamedTuple):
    """A field in an expression that its author may have meant as the value `meaning`."""

    node: Any
    meaning: str | bool


def expression_problem(text: str) -> str | None:
    """Why an expression is refused. jmespath is imported late, as the light install lacks it."""
    try:
        import jmespath.functions
    except ImportError:
        raise ArmstreamError("applying a source needs jmespath: pip install jmespath") from None

    try:
        nodes = list(_nodes(_tree(text)))
    except (ValueError, RecursionError):
        return f"{text!r} is not JMESPath: {_SPELLING}"
    # JMESPath itself would find these only once a record comes.
    known = jmespath.functions.Functions.FUNCTION_TABLE
    for call in (node for node in nodes if node["type"] == "function_expression"):
        function, count = call["value"], len(call["children"])
        if function not in known:
            return f"JMESPath has no function {function!r}{did_you_mean(function, known)}"
        needed = known[function]["signature"]
        if count < len(needed) or (count > len(needed) and not needed[-1].get("variadic")):
            return f"{function}() takes {len(needed)} argument(s), not {count}"
    return None


def source_warnings(name: str, sources: Mapping[str, Source]) -> Iterator[str]:
    """What may be a mistake in one of the sources, though it may also be meant."""
    source = sources[name]
    for place, text in source.expressions():
        for word in bare_words(text, _tree(text)):
            field = word.node["value"]
            meant = f"'{field}'" if isinstance(word.meaning, str) else f"`{field.lower()}`"
            given = f'"{field}"' if _is_quoted(word.node, text) else field
            yield (
                f"{place}: {given} is read as a field, and as {meant} only where a record lacks "
                f"that field; write {meant}, or @.{given} for the field"
            )
    form = _reward_id_form(source)
    for other_name, other in sources.items() if form is not None else ():
        shared = set(source.experiments) & set(other.experiments)
        if shared and other_name != name and _reward_id_form(other) == form:
            yield (
                f"rewards.reward_id: the source {other_name!r} may give {min(shared)!r} the same "
                "ids, and of two rewards with one id and one sign only the first to be read "
                "counts; unless they are copies, give one a prefix, as in "
                "join('-', ['tip', to_string(id)])"
            )


def oldest_context(source: Source, applied: int, experiment: Experiment | None) -> int:
    """The time before which a source's records are too old for a decision. Zero for no limit.

    `start: earliest` reaches contexts whose rewards are long past, and would teach only zeros.
    """
    if source.contexts and source.start == "earliest" and experiment and not experiment.max_age:
        return applied - duration_ms(experiment.reward.window)
    return 0


def bare_words(text: str, tree: Any) -> Iterator[BareWord]:
    """The words of an expression that JMESPath reads as fields, but that look like values."""
    names_in_paths = set[int]()
    for node in _nodes(tree):
        kind, children = node["type"], node["children"]
        if kind == "subexpression":
            names_in_paths.update(map(id, children))
        elif kind == "field" and id(node) not in names_in_paths:
            if (boolean := _BOOLEANS.get(node["value"].lower())) is not None:
                yield BareWord(node, boolean)
        elif kind == "comparator":
            yield from _compared_word(text, node)
        elif kind == "function_expression" and node["value"] in _TEXT_ARGUMENTS:
            operands = children[_TEXT_ARGUMENTS[node["value"]] :][:1]
            if node["value"] == "contains" and children[0]["type"] == "multi_select_list":
                operands += children[0]["children"]
            yield from (
                BareWord(word, word["value"]) for word in operands if _is_quoted(word, text)
            )


def _compared_word(text: str, comparison: Any) -> Iterator[BareWord]:
    left, right = comparison["children"]
    words = {side["value"].lower() for side in (left, right) if side["type"] == "field"}
    # No record has a field called null, so that word is null, as it was meant.
    if "literal" in (left["type"], right["type"]) or words & {*_BOOLEANS, "null", "none", "nil"}:
        return
    if _is_quoted(right, text):
        yield BareWord(right, right["value"])
    elif _is_quoted(left, text) and left["value"].isidentifier():
        yield BareWord(left, left["value"])
    elif right["type"] == "field" and comparison["value"] in ("eq", "ne"):
        yield BareWord(right, right["value"])


def _is_quoted(node: Any, text: str) -> bool:
    return node["type"] == "field" and f'"{node["value"]}"' in text


def _reward_id_form(source: Source) -> list[Any] | None:
    """The constants in its reward_id, which can tell its ids from another source's."""
    if not (text := source.rewards and source.rewards.reward_id):
        return None
    return [node["value"] for node in _nodes(_tree(text)) if node["type"] == "literal"]


def _tree(text: str) -> Any:
    import jmespath

    return jmespath.compile(text).parsed


def _nodes(node: Any) -> Iterator[Any]:
    """Every node of an expression's tree, each before its children."""
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)
