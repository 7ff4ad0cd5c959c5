"""Evaluate JMESPath on a decoded record.

It departs from the standard where that would give a wrong result in silence: text is compared as
the number or boolean that it spells, and a value that was never set does not become a name.
"""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathTypeError
from jmespath.visitor import TreeInterpreter

from armstream.sources.values import Unfit, Wrapped
from armstream_schemas.source_checks import bare_words

Search = Callable[[Any], Any]

_SCALARS = {str, int, float, bool, type(None)}
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_BOOLEANS = {"true": True, "false": False}
_ORDERS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_SORTERS: dict[str, Any] = {"max": max, "min": min, "sort": sorted}
# These functions do not look into the parts of their arguments, so the parts keep their fields.
_SHALLOW = {"keys", "length", "map", "max_by", "merge", "min_by", "reverse", "sort_by", "values"}
_KINDS = {"string": "text", "str": "text", "null": "null", "NoneType": "null"}


def compile_expression(text: str, unset_is_null: bool = False) -> Search:
    """A function from a record to plain values. It raises Unfit.

    >>> compile_expression("order.total > `9`")({"order": {"total": "10.50"}})
    True
    """
    tree = jmespath.compile(text).parsed
    interpreter = _Interpreter(text, tree)
    # A path, or its comparison with a literal, skips the interpreter, which costs microseconds.
    is_match = tree["type"] == "comparator" and tree["value"] == "eq"
    left, right = tree["children"] if is_match else (tree, tree)
    if is_match and right["type"] == "literal" and (names := interpreter.path_of(left)):
        find, literal = _finder(names, False), right["value"]
        return lambda record: (found := find(record)) == literal or _equals(found, literal)
    if names := interpreter.path_of(tree):
        return _finder(names, unset_is_null)
    return lambda record: _result(interpreter.visit(tree, record), unset_is_null)


def is_true(value: Any) -> bool:
    """As JMESPath has it: zero is true, and only null, false and what is empty are not."""
    return bool(value) or type(value) in (int, float)


class _Interpreter(TreeInterpreter):  # type: ignore[misc]
    """The interpreter of one expression."""

    def __init__(self, text: str, tree: Any) -> None:
        super().__init__()
        self._words = {id(word.node): word.meaning for word in bare_words(text, tree)}

    def path_of(self, node: Any) -> list[str] | None:
        """The names in a node that is only a path of fields."""
        steps = node["children"] if node["type"] == "subexpression" else [node]
        is_path = all(step["type"] == "field" and id(step) not in self._words for step in steps)
        return [step["value"] for step in steps] if is_path else None

    def visit_field(self, node: Any, value: Any) -> Any:
        if id(node) in self._words and not (isinstance(value, Mapping) and node["value"] in value):
            return self._words[id(node)]
        return super().visit_field(node, value)

    def visit_comparator(self, node: Any, value: Any) -> Any:
        left, right = (self.visit(child, value) for child in node["children"])
        if node["value"] not in _ORDERS:
            return _equals(left, right) == (node["value"] == "eq")
        sides = [_plain(left), _plain(right)]
        if any(type(side) not in (int, float, str) for side in sides):
            return None
        numbers = [_number_in(side) if type(side) is str else side for side in sides]
        if None not in numbers:
            sides = numbers
        elif any(type(side) is not str for side in sides):
            raise Unfit("compares a number with text that is not a number")
        return bool(_ORDERS[node["value"]](*sides))

    def visit_not_expression(self, node: Any, value: Any) -> bool:
        return self._is_false(self.visit(node["children"][0], value))

    def visit_expref(self, node: Any, value: Any) -> Any:
        reference = super().visit_expref(node, value)
        reference.visit = lambda key, element: _plain(self.visit(key, element))
        return reference

    def visit_function_expression(self, node: Any, value: Any) -> Any:
        name, children = node["value"], node["children"]
        arguments = [self.visit(child, value) for child in children]
        if name == "not_null":
            return min(arguments, key=lambda argument: (argument is None, _is_unset(argument)))
        if name.removesuffix("_by") in _SORTERS and (keys := _numbers_in_text(*arguments)):
            by_element = dict(zip(map(id, arguments[0]), keys, strict=True))
            sorter = _SORTERS[name.removesuffix("_by")]
            return sorter(arguments[0], key=lambda element: by_element[id(element)])
        convert = _shallow if name in _SHALLOW else _plain
        try:
            result = self._functions.call_function(name, list(map(convert, arguments)))
        except JMESPathTypeError as error:
            # The error's own message quotes the value.
            given, needed = _KINDS.get(error.actual_type, "a value"), error.expected_types
            cure = "; use to_number" if given == "text" and "number" in str(needed) else ""
            wanted = " or ".join(needed)
            raise Unfit(f"gives {given} to {name}(), which needs {wanted}{cure}") from None
        if name == "join" and children[1]["type"] == "multi_select_list":
            parts = zip(children[1]["children"], arguments[1], strict=True)
            arguments = [part for child, part in parts if child["type"] != "literal"]
        if name in ("join", "to_string") and arguments and all(map(_is_unset, arguments)):
            return Wrapped(result, is_unset=True)
        return result

    def _is_false(self, value: Any) -> bool:
        return _is_unset(value) or not is_true(value.value if type(value) is Wrapped else value)


def _finder(names: list[str], unset_is_null: bool) -> Search:
    def find(found: Any) -> Any:
        try:
            for name in names:
                found = found.get(name)
        except AttributeError:
            return None
        return found if type(found) in _SCALARS else _result(found, unset_is_null)

    return find


def _result(found: Any, unset_is_null: bool) -> Any:
    if type(found) is Wrapped:
        return None if unset_is_null and found.is_unset else found.value
    return _plain(found)


def _equals(left: Any, right: Any) -> bool:
    if type(left) is str and type(right) is str:
        return left == right
    left, right = _plain(left), _plain(right)
    if type(right) is str:
        left, right = right, left
    if type(left) is str and type(right) in (bool, int, float):
        left = _BOOLEANS.get(left.lower(), _number_in(left))
    return bool(left == right)


def _number_in(text: str) -> float | None:
    if not (number := _NUMBER.fullmatch(text)):
        return None
    return float(text) if any(number.groups()) else int(text)


def _numbers_in_text(elements: Any, key: Any = None) -> list[Any] | None:
    """The numbers that a list is to be sorted by, if all of them are written as text."""
    if type(elements) is not list:
        return None
    texts = [key.visit(key.expression, element) for element in elements] if key else elements
    numbers = [_number_in(text) if type(text) is str else None for text in texts]
    return None if None in numbers else numbers


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, Wrapped) and value.is_unset)


def _shallow(value: Any) -> Any:
    if isinstance(value, Wrapped):
        return value.value
    return dict(value) if isinstance(value, Mapping) else value


def _plain(value: Any) -> Any:
    """The value with only dicts, lists and scalars in it, which JMESPath's functions insist on."""
    if type(value) in _SCALARS:
        return value
    if type(value := _shallow(value)) is dict:
        return {key: _plain(part) for key, part in value.items()}
    return list(map(_plain, value)) if type(value) is list else value
