"""The `schema` of an input, an output or an export, with the outside documents that its references lead to."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sluice.dialects.cncf.expressions import CncfBuilder
from sluice.dialects.cncf.sandbox.pool import SandboxError
from sluice.dialects.cncf.sandbox.schemas import mismatch_with, missing_from
from sluice.dialects.common.builder import Builder
from sluice.dialects.common.nodes import Node
from sluice.dialects.common.outside import OutsideDocument, named_document
from sluice.dialects.common.problems import quote
from sluice.engine.frames import Failure
from sluice.engine.program import TaskError
from sluice.values import codec


def validator(builder: CncfBuilder, node: Node, what: str) -> Callable[[Any], None]:
    if not node:
        return lambda _: None
    node.fields(optional=("format", "document", "resource"))
    if node["format"].text("json").partition(":")[0] != "json":
        node["format"].error(f"the format {quote(node['format'].value)} is not supported; use json")
    is_outside = node.one_of(("document", "resource")) == "resource"
    texts = _outside(builder, node["resource"]) if is_outside else _inline(node["document"])
    builder.schemas[node.path] = texts

    def validate(value: Any) -> None:
        assert texts is not None, "a definition with a schema that is wrong or not fetched is never run"
        try:
            mismatch = mismatch_with(texts[0], value, texts[1])
        except SandboxError as error:
            raise TaskError(Failure("validation", f"The {what} could not be validated", str(error), 400)) from None
        if mismatch:
            raise TaskError(Failure("validation", f"The {what} does not fit its schema", mismatch, 400))

    return validate


def form_schema(builder: CncfBuilder, node: Node) -> Any:
    """A schema that `validator` has read, with its outside documents inside it once those are fetched."""
    texts = builder.schemas.get(node.path) if node else None
    if not texts or texts[1] == "{}":
        return node["document"].get()
    # Imported late, since its libraries are a tenth of a command's start.
    from sluice.dialects.cncf.bundling import bundled

    return bundled(*texts)


def _is_schema(node: Node) -> bool:
    return isinstance(node.value, bool) or node.expect(dict, "a JSON Schema")


def _inline(node: Node) -> tuple[str, str] | None:
    if not _is_schema(node):
        return None
    # In a fetched function, references are relative to the function's own URL.
    base, ask = node.findings.url, partial(named_document, node)
    if base:
        return _gathered(node, _reference(base, node.value), {base: node.value}, ask)
    return _gathered(node, node.value, {}, ask)


def _outside(builder: Builder, node: Node) -> tuple[str, str] | None:
    document = builder.document(node)
    root = document.parsed() if document else None
    if document is None or root is None or not _is_schema(root):
        return None
    endpoint = node["endpoint"]
    fragment = str((endpoint["uri"] or endpoint).value).partition("#")[2]
    schema = _reference(f"{document.url}#{fragment}", root.value)
    return _gathered(node, schema, {document.url: root.value}, document.beside)


def _reference(url: str, contents: Any) -> dict[str, Any]:
    """A schema that only refers to another, and is of the same draft."""
    has_draft = isinstance(contents, dict) and "$schema" in contents
    return {"$ref": url, **({"$schema": contents["$schema"]} if has_draft else {})}


def _gathered(
    node: Node, schema: Any, others: dict[str, Any], ask: Callable[[str], OutsideDocument | None]
) -> tuple[str, str] | None:
    """The JSON text of the schema, and of all that it refers to by URL. None until all of that is there and valid."""
    text = codec.dumps(schema)
    while True:
        try:
            missing = missing_from(text, codec.dumps(others))
        except SandboxError as error:
            node.error(f"not a valid JSON Schema: {error}")
            return None
        if not missing:
            return text, codec.dumps(others)
        roots = {url: document.parsed() if (document := ask(url)) else None for url in missing}
        found = {url: root.value for url, root in roots.items() if root is not None and _is_schema(root)}
        if len(found) < len(roots):
            return None
        others |= found
