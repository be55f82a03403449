"""`run`: containers, scripts, shell commands and workflows."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from sluice.dialects.cncf import endpoints
from sluice.dialects.cncf.expressions import expression_error, is_expression
from sluice.dialects.cncf.syntax import closing_brace
from sluice.dialects.cncf.tasks import Compiler, Shaped, TaskKind
from sluice.dialects.common import command_lines, processes
from sluice.dialects.common.nodes import Node
from sluice.dialects.common.options import FOR_JOB, Options
from sluice.dialects.common.problems import quote
from sluice.dialects.common.shell import ShellCommand, compile_command
from sluice.dialects.common.versions import version_range
from sluice.dialects.requests.job import Container, JobRequest
from sluice.dialects.requests.workflow import WorkflowRequest
from sluice.engine.bodies.invoke import Invoke
from sluice.engine.program import Body, Expression, Scope, Task
from sluice.values import codec
from sluice.values.pointers import pointer

_RETURNS = ("stdout", "stderr", "code", "all", "none")
_PROCESS_INPUTS = ("stdin", "arguments", "environment")


class _Process(NamedTuple):
    # The part of a job's request that says what to run, given the words of its command line.
    request: Callable[[Scope, list[str]], JobRequest]
    command: ShellCommand = ShellCommand("")
    is_script: bool = False


def _text(value: Any) -> str:
    return "" if value is None else codec.as_text(value)


def _command(compiler: Compiler, node: Node) -> ShellCommand:
    def expression_at(text: str, start: int) -> tuple[Expression, int]:
        if (end := closing_brace(text, start)) is None:
            raise ValueError("a ${ is never closed")
        return compiler.jq(text[start:end], node), end + 1

    return compile_command(node, expression_at)


def _shell(compiler: Compiler, node: Node, id: str, _: Options) -> _Process:
    command = _command(compiler, node.fields(["command"], _PROCESS_INPUTS)["command"])
    return _Process(lambda _, words: {"language": "sh", "code": command.code_for(words)}, command)


def _script(compiler: Compiler, node: Node, id: str, options: Options) -> _Process:
    node.fields(["language"], ["code", "source", *_PROCESS_INPUTS])
    language, code = processes.language(node["language"]), node["code"].text()
    if "${ ." in code or (code.startswith("${ ") and is_expression(node["code"])):
        node["code"].warn("script code is not interpolated: pass values as arguments, stdin or environment")
    if node.one_of(("code", "source")) != "source":
        return _Process(lambda _scope, _words: {"language": language, "code": code}, is_script=True)
    source = endpoints.resource(compiler, node["source"])
    fetch = Invoke(
        kind="http",
        request=lambda scope: {"method": "GET", "output": "text", **source(scope)},
        retry=options.retry,
        visible=("url",),
    )
    task = Task(id=f"{id}~source", name=f"{node.path[-3]}.source", pointer=pointer(node.path[:-2]), body=fetch)
    compiler.preludes["script.source"] = task
    return _Process(
        lambda scope, _: {"language": language, "code": scope.variables["script.source"]},
        is_script=True,
    )


def _lifetime(compiler: Compiler, node: Node) -> Expression:
    cleanup = node.fields(["cleanup"], ["after"])["cleanup"].choice(("never", "always", "eventually"))
    if node and (cleanup == "eventually") != bool(node["after"]):
        node.error("takes after when cleanup is eventually, and only then")
    after = compiler.duration(node["after"])
    return lambda scope: {"cleanup": cleanup} | ({"after": after(scope)} if node["after"] else {})


def _mappings(compiler: Compiler, node: Node, read: Callable[[str, Any], object]) -> Expression:
    """Checks the literal ports or volumes. Those that an expression gives are checked when the Job is made."""
    for key, member in node.entries() if isinstance(node.value, dict) else ():
        if not is_expression(member) and not (compiler.loose and isinstance(member.value, str)):
            try:
                read(key, member.value)
            except ValueError as error:
                member.error(str(error))
    return compiler.members(node)


def _container(compiler: Compiler, node: Node, id: str, _: Options) -> _Process:
    node.fields(["image"], ["name", "command", "ports", "volumes", "lifetime", "pullPolicy", *_PROCESS_INPUTS])
    policy = node["pullPolicy"].choice(("ifNotPresent", "always", "never"))
    command = _command(compiler, node["command"])
    fields: dict[str, Expression] = {
        "image": compiler.text(node["image"]),
        "name": compiler.text(node["name"]),
        "ports": _mappings(compiler, node["ports"], processes.port),
        "volumes": _mappings(compiler, node["volumes"], processes.mount),
        "lifetime": _lifetime(compiler, node["lifetime"]),
        "pullPolicy": lambda _: policy,
    }

    def request(scope: Scope, words: list[str]) -> JobRequest:
        container = cast(Container, {name: field(scope) for name, field in fields.items() if node[name]})
        if node["command"]:
            container["command"] = command.code_for(words)
        if words:
            container["args"] = words
        return {"container": container}

    return _Process(request, command)


def _job(compiler: Compiler, node: Node, process: _Process, options: Options, handling: JobRequest) -> Body:
    compiler.jobs = True
    given = node["arguments"]
    if not is_expression(given):
        given.expect(list | dict, "a list or an object")
    command_lines.check(given, process.command)
    if isinstance(node["environment"].value, dict):
        processes.check_variable_names(node["environment"])
    arguments, environment = compiler.value(given), compiler.texts(node["environment"])
    stdin = compiler.text(node["stdin"])

    def request(scope: Scope) -> JobRequest:
        words, variables = command_lines.split(given, arguments(scope), _text, repeat=process.is_script)
        built: JobRequest = {
            **process.request(scope, words),
            "values": process.command.values(scope, _text),
            "env": variables | environment(scope),
            "job": options.job,
            **handling,
        }
        if words and "container" not in built:
            built["argv"] = words
        if reserved := next((name for name in built["env"] if name.startswith("SLUICE_")), None):
            raise expression_error(f"The variable {quote(reserved)} cannot be set: SLUICE_ starts reserved names")
        if node["stdin"]:
            built["stdin"] = stdin(scope)
        return built

    return options.invoke("job", request, fetches_urls=False, visible=("container", "argv", "env", "values"))


def _workflow(compiler: Compiler, node: Node, options: Options, awaited: bool) -> Body:
    node.fields(["namespace", "name"], ["version", "input"])
    for field in ("namespace", "name"):
        node[field].text()
    if node["name"].value and isinstance(node["name"].value, str):
        compiler.children.add("*" if is_expression(node["name"]) or compiler.loose else node["name"].value)
    if isinstance(node["version"].value, str) and not is_expression(node["version"]):
        try:
            version_range(node["version"].value)
        except ValueError as error:
            node["version"].error(str(error))
    name, version, input = compiler.text(node["name"]), compiler.text(node["version"]), compiler.value(node["input"])

    namespace = compiler.text(node["namespace"])

    def request(scope: Scope) -> WorkflowRequest:
        child: WorkflowRequest = {
            "namespace": namespace(scope),
            "name": name(scope),
            "version": version(scope),
            "input": input(scope) if node["input"] else scope.input,
        }
        if not (child["namespace"] and child["name"]):
            raise expression_error("The namespace and the name of a workflow must not be null or empty")
        if not awaited:
            child["await"] = False
        return child

    return options.invoke("workflow", request, fetches_urls=False, patience=None)


_JOBS = {"container": _container, "script": _script, "shell": _shell}
_PROCESSES = (*_JOBS, "workflow")


def _run(compiler: Compiler, node: Node, id: str, options: Options) -> Body | Shaped | None:
    run = node["run"].fields(optional=(*_PROCESSES, "await", "return"))
    awaited, returns, kind = run["await"].boolean(True), run["return"].choice(_RETURNS), run.one_of(_PROCESSES)
    if kind is None:
        return None
    if returns not in ("stdout", "none") and (kind == "workflow" or not awaited):
        run["return"].error(f"has no effect {'on a workflow' if awaited else 'with await: false'}")
    if kind == "workflow":
        body = _workflow(compiler, run[kind], options, awaited)
    else:
        process = _JOBS[kind](compiler, run[kind], id, options)
        body = _job(compiler, run[kind], process, options, {"await": awaited, "return": returns})
    if not awaited:
        return Shaped(body, lambda scope, _: scope.input)
    return Shaped(body, lambda *_: None) if returns == "none" else body


def _options(node: Node) -> tuple[str, ...]:
    return ("retry",) if node["run"]["workflow"] else FOR_JOB


TASKS = {
    "run": TaskKind(_run, (), _options, lambda node: next(f"run.{kind}" for kind in _PROCESSES if node["run"][kind]))
}
