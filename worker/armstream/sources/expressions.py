"""Compile JMESPath. The plainest expressions skip its interpreter, which costs microseconds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jmespath
from jmespath.visitor import TreeInterpreter

Search = Callable[[Any], Any]

_visit = TreeInterpreter().visit


def compile_expression(text: str) -> Search:
    """
    >>> compile_expression("customer.id")({"customer": {"id": 7}})
    7
    """
    return _compile(jmespath.compile(text).parsed)


def is_true(value: Any) -> bool:
    """As JMESPath has it: zero is true, and only null, false and what is empty are not."""
    return bool(value) or type(value) in (int, float)


def _compile(node: Any) -> Search:
    kind, children = node["type"], node["children"]
    if kind == "field":
        return _path([node["value"]])
    if kind == "subexpression" and all(it["type"] == "field" for it in children):
        return _path([it["value"] for it in children])
    if kind == "comparator" and node["value"] == "eq" and children[1]["type"] == "literal":
        left, text = _compile(children[0]), children[1]["value"]
        if isinstance(text, str):
            return lambda data: left(data) == text
    return partial(_visit, node)


def _path(names: list[str]) -> Search:
    def search(data: Any) -> Any:
        try:
            for name in names:
                data = data.get(name)
        except AttributeError:
            return None
        return data

    return search
