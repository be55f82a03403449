"""The tasks that act on the world: `call` and `run`."""

from typing import Any

from sluice.dialects import registry
from sluice.dialects.common import command_lines, processes
from sluice.dialects.common.builder import is_literal
from sluice.dialects.common.nodes import Node
from sluice.dialects.common.options import Options
from sluice.dialects.common.problems import quote, show_path, suggest
from sluice.dialects.common.shell import ShellCommand, compile_command
from sluice.dialects.common.versions import version_range
from sluice.dialects.requests.http import HttpRequest
from sluice.dialects.requests.job import JobRequest
from sluice.dialects.requests.workflow import WorkflowRequest
from sluice.dialects.triggerfish.effort import metered
from sluice.dialects.triggerfish.expressions import parse_at
from sluice.dialects.triggerfish.operators import text
from sluice.dialects.triggerfish.templates import TriggerfishBuilder, template
from sluice.engine.bodies.wrapping import Subroutine
from sluice.engine.frames import Failure
from sluice.engine.program import Body, Expression, Scope, Task, TaskError

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_CNCF_CALLS = ("grpc", "openapi", "asyncapi")


def call(builder: TriggerfishBuilder, node: Node, id: str, options: Options) -> Body | None:
    name = node["call"].text()
    if name == "http":
        return _http(builder, node, options)
    if name in registry.CALLS:
        return registry.CALLS[name].compile(builder, node, id, options)
    if name in _CNCF_CALLS:
        node["call"].error(f"{name} is not part of the Triggerfish dialect; see the CNCF dialect (document.dsl: 1.0.0)")
    elif name:
        known = ["http", *registry.CALLS]
        hint = suggest(name, known) or f"; the calls are: {', '.join(known)}"
        node["call"].error(f"the call {quote(name)} is not supported{hint}")
    return None


def function_call(function: Task | None, node: Node) -> Body | None:
    argument = _members(node["with"]) if node["with"] else lambda scope: scope.input
    return Subroutine(function, argument) if function else None


def _members(node: Node) -> Expression:
    node.expect(dict if is_literal(node) else str, "an object")
    function = template(node)

    def members(scope: Scope) -> dict[str, Any]:
        value = function(scope.input) if node else {}
        if not isinstance(value, dict):
            raise TaskError(Failure("expression", f"{show_path(node.path)} must be an object", status=400))
        scope.run.check_size(value)
        return value

    return members


def _texts(node: Node) -> Expression:
    """An object whose members become text."""
    members = _members(node)
    return metered(lambda scope: {key: text(member) for key, member in members(scope).items()})


def _http(builder: TriggerfishBuilder, node: Node, options: Options) -> Body:
    if not node["with"]:
        node.error('call: http needs "with", with an endpoint')
    arguments = node["with"].fields(optional=("endpoint", "url", "method", "headers", "body"))
    url = builder.url(arguments[arguments.one_of(("endpoint", "url")) or "endpoint"])
    method = builder.text(arguments["method"])
    spelling = arguments["method"].get()
    if isinstance(spelling, str) and is_literal(arguments["method"]) and spelling.upper() not in METHODS:
        arguments["method"].choice(METHODS)
    headers, body = _texts(arguments["headers"]), builder.value(arguments["body"])

    def request(scope: Scope) -> HttpRequest:
        return {
            "method": method(scope).upper() or "GET",
            "url": url(scope),
            "headers": headers(scope),
            "body": body(scope),
        }

    return options.invoke("http", request, visible=("method", "url", "body"))


def run(builder: TriggerfishBuilder, node: Node, id: str, options: Options) -> Body | None:
    kinds = {"shell": _shell, "script": _script, "workflow": _workflow}
    process = node["run"].fields(optional=kinds)
    if isinstance(process.value, dict) and not process.value.keys() <= kinds.keys():
        # The unknown field has been reported, and a second error about the missing one would add nothing.
        return None
    kind = process.one_of(kinds)
    return kinds[kind](builder, process[kind], options) if kind else None


def _job(builder: TriggerfishBuilder, node: Node, options: Options, language: str, command: ShellCommand) -> Body:
    builder.jobs = True
    if isinstance(node["arguments"].value, dict):
        command_lines.check(node["arguments"], command)
    if isinstance(node["environment"].value, dict):
        processes.check_variable_names(node["environment"])
    arguments, environment = _members(node["arguments"]), _texts(node["environment"])

    def request(scope: Scope) -> JobRequest:
        words, variables = command_lines.split(node["arguments"], arguments(scope), text)
        argv: JobRequest = {"argv": words} if words else {}
        return {
            **argv,
            "language": language,
            "code": command.code_for(words),
            "env": variables | environment(scope),
            "values": command.values(scope, text),
            "job": options.job,
        }

    return options.invoke("job", metered(request), fetches_urls=False, visible=("argv", "env", "values"))


def _expression_at(source: str, start: int) -> tuple[Expression, int]:
    function, end = parse_at(source, start)
    return (lambda scope: function(scope.input)), end


def _shell(builder: TriggerfishBuilder, node: Node, options: Options) -> Body:
    node.fields(["command"], ["arguments", "environment"])
    return _job(builder, node, options, "sh", compile_command(node["command"], _expression_at))


def _script(builder: TriggerfishBuilder, node: Node, options: Options) -> Body:
    node.fields(["language", "code"], ["arguments", "environment"])
    code = node["code"].text()
    if "${ ." in code:
        node["code"].warn(
            "script code is not interpolated: pass values as arguments, and read them from the environment"
        )
    return _job(builder, node, options, processes.language(node["language"]), ShellCommand(code))


def _workflow(builder: TriggerfishBuilder, node: Node, options: Options) -> Body:
    node.fields(["name"], ["version", "input"])
    if node["name"].text():
        builder.children.add(node["name"].value if is_literal(node["name"]) else "*")
    name = builder.value(node["name"])
    if isinstance(node["version"].value, str) and is_literal(node["version"]):
        try:
            version_range(node["version"].value)
        except ValueError as error:
            node["version"].error(str(error))
    version = builder.text(node["version"])
    node["input"].expect(dict if is_literal(node["input"]) else str, "an object")
    given = builder.value(node["input"])

    def request(scope: Scope) -> WorkflowRequest:
        input = given(scope) if node["input"] else scope.input
        child = name(scope)
        # A missing child is waited for, and one with no name would never come.
        if child in (None, ""):
            raise TaskError(Failure("expression", "The name of the workflow has no value", status=400))
        return {"name": text(child), "version": version(scope), "input": input}

    return options.invoke("workflow", metered(request), fetches_urls=False, patience=None)
