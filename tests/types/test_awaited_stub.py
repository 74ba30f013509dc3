"""`awaited.pyi` is written by hand, and must say what `Context` and its handles do."""

import ast
import inspect
import re
from pathlib import Path

import pytest

from durable_tasks.replay import awaited
from durable_tasks.replay.caller import Caller

STUB = {
    node.name: node
    for node in ast.parse(Path(awaited.__file__).with_suffix(".pyi").read_text()).body
    if isinstance(node, ast.ClassDef)
}
CLASSES = {"_AsyncCaller": Caller} | {
    name: value for name, value in vars(awaited).items() if name.startswith("Async")
}
NOT_AWAITED = {"using", "shield", "report"}
# What the stub spells in its own way.
SYNONYMS = {"Duration | datetime": "When", "Ev": "_Ev", "E": "_T", "T": "_T", "P": "_P", "R": "_R"}
SYNONYMS["ChildHandle"] = "AsyncChildHandle"


def definitions(classes):
    """The public functions in these class statements, by name. Of one with overloads, those."""
    found = {}
    for node in (node for each in classes for node in each.body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[0] != "_":
            earlier = found.setdefault(node.name, [])
            if not earlier or "overload" in decorators(node):
                earlier.append(node)
    return found


def in_the_stub(name):
    bases = [STUB[base.id] for base in STUB[name].bases if isinstance(base, ast.Name)]
    return definitions([STUB[name], *bases])


def in_the_source(name):
    ours = [cls for cls in CLASSES[name].__mro__ if cls.__module__.startswith("durable_tasks.")]
    return definitions(ast.parse(inspect.getsource(cls)).body[0] for cls in ours)


def decorators(node):
    return {ast.unparse(each) for each in node.decorator_list}


def parameters(node):
    text = ast.unparse(node.args)
    for theirs, ours in SYNONYMS.items():
        text = re.sub(rf"\b{re.escape(theirs)}\b", ours, text)
    return text


def test_it_has_every_class():
    assert set(STUB) == set(CLASSES)


@pytest.mark.parametrize("name", CLASSES)
def test_it_has_every_call_with_the_same_parameters(name):
    stub, source = (
        {call: [parameters(node) for node in nodes] for call, nodes in found.items()}
        for found in (in_the_stub(name), in_the_source(name))
    )

    assert source
    assert stub == source


@pytest.mark.parametrize("name", CLASSES)
def test_every_call_is_awaited_but_for_attributes_and_those_that_record_nothing(name):
    source = in_the_source(name)
    for call, nodes in in_the_stub(name).items():
        is_attribute = "property" in decorators(source[call][0])
        is_awaited = not is_attribute and call not in NOT_AWAITED
        for node in nodes:
            assert ("property" in decorators(node)) == is_attribute, call
            assert isinstance(node, ast.AsyncFunctionDef) == is_awaited, call
