"""How long the command line takes to answer, and the client and the worker SDK to import."""

import compileall
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.bench import ROUNDS, ratios
from e2e.harness import ROOT

_GREET = ROOT / "examples/greet.yaml"
_ECHO = "{document: {dsl: 1.0.0, namespace: bench, name: echo, version: 1.0.0}, do: [{echo: {set: {done: true}}}]}"
_RUNS = 20
_REPEATS = 5
# What `sluice list` needs of other people's code, and none of its own.
_LIBRARIES = "import gc; gc.disable(); import asyncio, http.client, msgspec, typer, yaml; gc.freeze()"
# To compile a workflow, `sluice get` also needs pydantic.
_GET_LIBRARIES = f"{_LIBRARIES}; import pydantic; pydantic.create_model('Spec', source=str); gc.freeze()"
_IMPORT = (
    "import time; began = time.perf_counter(); import sluice.client, sluice.worker; print(time.perf_counter() - began)"
)


def _seconds(*command):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


async def start_up(bench):
    # An installed package has its bytecode, and a checkout may not.
    compileall.compile_dir(ROOT / "operator", quiet=1)
    bench.define("echo", _ECHO)
    for _ in range(_RUNS):
        await bench.run("echo")
    sluice, place, run = Path(sys.executable).with_name("sluice"), ("-n", bench.ns.name), "run-00000"
    measures = {
        "cli_validate_s": lambda: _seconds(sluice, "validate", _GREET),
        "cli_libraries_s": lambda: _seconds(sys.executable, "-c", _LIBRARIES),
        "cli_get_libraries_s": lambda: _seconds(sys.executable, "-c", _GET_LIBRARIES),
        "cli_list_s": lambda: _seconds(sluice, "list", *place),
        "kubectl_list_s": lambda: _seconds("kubectl", "get", "wfi", *place),
        "cli_get_s": lambda: _seconds(sluice, "get", run, *place),
        "kubectl_get_s": lambda: _seconds("kubectl", "get", "wfi", run, *place),
        "sdk_import_s": lambda: float(subprocess.check_output([sys.executable, "-c", _IMPORT])),
    }
    samples = {key: [] for key in measures}
    for _ in range(ROUNDS):
        for key, measure in measures.items():
            samples[key].append(statistics.median(measure() for _ in range(_REPEATS)))
    return samples | {
        "cli_list_vs_kubectl": ratios(samples["cli_list_s"], samples["kubectl_list_s"]),
        "cli_get_vs_kubectl": ratios(samples["cli_get_s"], samples["kubectl_get_s"]),
        "cli_get_floor_vs_kubectl": ratios(samples["cli_get_libraries_s"], samples["kubectl_get_s"]),
    }
