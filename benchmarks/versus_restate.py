"""The same chains and the same wide loop, on Sluice and on Restate."""

import json
from functools import partial

from benchmarks import floors, restate_peer
from benchmarks.bench import ROUNDS, ratios, timed
from benchmarks.chains import AT_ONCE, PAYLOAD, prepare_chain, step_ms_alone, steps_per_s
from benchmarks.processes import with_cpu_ms
from benchmarks.temporal_peer import STEPS
from e2e.queues import QUEUE

ITEMS, WIDTH = 2000, 100
LOOP_INPUT = {"items": [*range(ITEMS)], "width": WIDTH}
LOOP = f"""
document: {{dsl: "1.0", namespace: bench, name: loop}}
do:
  - each:
      for: {{each: n, in: "${{ .items }}"}}
      metadata: {{sluice: {{parallelism: {WIDTH}}}}}
      do:
        - echo:
            call: sluice:queue
            with: {{queue: {QUEUE}, handler: echo, payload: {{n: "${{ .n }}"}}}}
output:
  from: {{last: "${{ .each[{ITEMS - 1}].echo }}"}}
"""


async def _items_per_s(last_result):
    async def checked():
        if (found := await last_result()) != {"n": ITEMS - 1}:
            raise SystemExit(f"The loop went wrong: its last result is {json.dumps(found)}")

    return ITEMS / await timed(checked())


async def _sluice(bench):
    async def last_result():
        return (await bench.run("loop", LOOP_INPUT))["output"]["last"]

    chain = partial(bench.run, "chain", PAYLOAD)
    alone = await step_ms_alone(chain)
    items, per_item = await with_cpu_ms(_items_per_s(last_result), per=ITEMS)
    steps, per_step = await with_cpu_ms(steps_per_s(chain), per=AT_ONCE * STEPS)
    # The last runs are still being archived, which must not slow the peer.
    await bench.settled_writes()
    cpu = {f"fan_out_cpu_ms_{party}": ms for party, ms in sorted(per_item.items())}
    return (alone, items, steps), cpu | {f"crowd_cpu_ms_{party}": ms for party, ms in sorted(per_step.items())}


async def _restate(run, kind):
    async def last_result():
        return (await run(f"{kind}FanOut", LOOP_INPUT))[-1]

    chain = partial(run, f"{kind}Chain", PAYLOAD)
    return await step_ms_alone(chain), await _items_per_s(last_result), await steps_per_s(chain)


def _compared(ours, theirs, suffix):
    keys = (f"{work}_{suffix}" for work in ("step_latency", "fan_out", "throughput"))
    return dict(zip(keys, ratios(ours, theirs), strict=True))


async def _round(bench):
    sides = {}
    sides["sluice"], figures = await _sluice(bench)
    sides["floor"] = await floors.measure(bench, ITEMS, WIDTH)
    async with restate_peer.server() as run:
        sides |= {"restate": await _restate(run, ""), "restate_inline": await _restate(run, "Inline")}
    for side, measured in sides.items():
        figures |= zip((f"{side}_step_ms", f"{side}_items_per_s", f"{side}_steps_per_s"), measured, strict=True)
    for peer in ("restate", "restate_inline"):
        figures |= _compared(sides["sluice"], sides[peer], f"vs_{peer}")
    return figures | _compared(sides["floor"], sides["restate"], "floor_vs_restate")


async def compare(bench):
    """Restate starts afresh for each round, and does not run while Sluice is measured."""
    prepare_chain(bench)
    bench.define("loop", LOOP)
    rounds = [await _round(bench) for _ in range(ROUNDS)]
    return {key: [figures[key] for figures in rounds] for key in rounds[0]}
