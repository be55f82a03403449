"""Reads the docstrings of a model's fields from its source, when a schema is asked for.

pydantic's `use_attribute_docstrings` does so as each class is made, which took a sixth of a command's start.
"""

import ast
import inspect
import itertools
import sys
from functools import cache


@cache
def _classes(module: str) -> dict[str, ast.ClassDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}


def field_docstrings(model: type) -> dict[str, str]:
    """By field name, with those of the fields that the model inherits from Sluice's other models."""
    found = {}
    for base in reversed(model.__mro__):
        if base.__module__.startswith("sluice."):
            for pair in itertools.pairwise(_classes(base.__module__)[base.__name__].body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found
