"""The same chains on this checkout, with its store, and on the last release, which has none."""

import asyncio
import contextlib
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.bench import ROUNDS, timed
from benchmarks.chains import AT_ONCE, REST
from benchmarks.sides import in_turns, installed
from benchmarks.temporal_peer import STEPS
from e2e.harness import ROOT

# 0.1.0.
COMMIT = "e0ca8dcdebb449baad5715c309f67f57b703644d"
_LONE_PAIRS, _CROWD_PAIRS = 15 * ROUNDS, 2 * ROUNDS


@contextlib.contextmanager
def _checkout():
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        # Pods read it as another user.
        root.chmod(0o755)
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
        subprocess.run(["tar", "-xC", root], input=archive, check=True)
        # The image's program starts in a module that this release lacks.
        (root / "operator/sluice/cli/entry.py").write_text("from sluice.cli.main import main\n")
        yield root


async def _seconds(side, *, runs, applied):
    """Until all are seen to be complete. What trails them must not fall into the other side's turn."""
    names = []

    async def run():
        names.append(name := await side.start(applied=applied))
        await side.bench.completion(name)

    await asyncio.sleep(REST)
    seconds = await timed(asyncio.gather(*(run() for _ in range(runs))))
    await asyncio.gather(*map(side.bench.release, names))
    return seconds


async def _figures(ours, theirs, *, applied):
    lone = await in_turns(ours, theirs, partial(_seconds, runs=1, applied=applied), _LONE_PAIRS)
    crowds = await in_turns(ours, theirs, partial(_seconds, runs=AT_ONCE, applied=applied), _CROWD_PAIRS)
    figures = {
        "checkout_step_ms": [now / STEPS * 1000 for now, _ in lone],
        "release_step_ms": [then / STEPS * 1000 for _, then in lone],
        "step_latency_vs_release": [now / then for now, then in lone],
        "checkout_steps_per_s": [AT_ONCE * STEPS / now for now, _ in crowds],
        "release_steps_per_s": [AT_ONCE * STEPS / then for _, then in crowds],
        "throughput_vs_release": [then / now for now, then in crowds],
    }
    return {f"applied_{key}" if applied else key: values for key, values in figures.items()}


async def compare(bench):
    async with bench.open("released") as other:
        with (
            _checkout() as root,
            installed(bench, store=True, replicas=2) as ours,
            installed(other, root=root, replicas=2) as theirs,
        ):
            return await _figures(ours, theirs, applied=False) | await _figures(ours, theirs, applied=True)
