import doctest
import importlib

import pytest

from testkit.jars import ROOT

MODULES = [
    ".".join(file.relative_to(ROOT / folder).with_suffix("").parts).removesuffix(".__init__")
    for folder in ("schemas", "worker", "producers")
    for file in sorted((ROOT / folder).glob("armstream*/**/*.py"))
    if b">>> " in file.read_bytes()
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_are_right(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted
    assert not failed
