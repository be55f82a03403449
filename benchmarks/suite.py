"""Runs each part, and prints a table of medians with their spread, and last, one line of JSON."""

import asyncio
import json
import statistics
import sys

import uvloop

from benchmarks import archive, artifacts, chains, command_line, last_release, loops, scale, takeover, versus_restate
from benchmarks.bench import Bench

# The parts with thousands of instances are last, since deleting them keeps the cluster busy.
PARTS = {
    "queues": chains.queues,
    "restate": versus_restate.compare,
    "release": last_release.compare,
    "jobs": chains.jobs,
    "cli": command_line.start_up,
    "takeover": takeover.takeovers,
    "growth": loops.growth,
    "inline": loops.inline,
    "graph": loops.graph,
    "admission": scale.admission,
    "timers": scale.timers,
    "archiving": archive.throughput,
    "archive": archive.search,
    "artifacts": artifacts.large,
    "waiting": scale.waiting,
    "waiting-100k": scale.many_waiting,
}
# Seconds for a part. A run that failed would otherwise be awaited for ever.
PATIENCE = 60 * 60
TARGETS = {
    "step_latency_vs_temporal": ("<=", 0.2),
    "throughput_vs_temporal": (">=", 3),
    "fan_out_vs_restate": (">=", 2),
    "throughput_vs_restate": (">=", 0.7),
    "step_latency_vs_restate": ("<=", 1),
    "step_latency_vs_release": ("<=", 1),
    "applied_step_latency_vs_release": ("<=", 1),
    "throughput_vs_release": (">=", 1),
    "applied_throughput_vs_release": (">=", 1),
    "waiting_100k_rss_mb": ("<=", 700),
    "takeover_s": ("<=", 3),
    "takeover_unseen_s": ("<=", 15),
    "handover_s": ("<=", 2),
    "cli_list_vs_kubectl": ("<=", 3),
    "cli_get_vs_kubectl": ("<=", 3),
    "cli_validate_s": ("<=", 0.5),
    "throughput_vs_write_floor": (">=", 0.25),
    "writes_per_step": ("<=", 1.5),
    "job_chain_vs_job_completion": ("<=", 0.5),
    "waiting_10k_rss_mb": ("<=", 400),
    "waiting_10k_cpu_percent": ("<=", 2),
    "waiting_10k_writes": ("<=", 0),
    "restart_10k_s": ("<=", 30),
    "timer_p99_late_ms": ("<=", 250),
    "admission_p99_ms": ("<=", 200),
    "archive_newest_50_s": ("<=", 1),
    "archive_business_key_s": ("<=", 1),
    "archive_name_s": ("<=", 1),
    "throughput_archived_vs_not": (">=", 0.9),
    "step_cost_growth": ("<=", 1.5),
    "graph_1000_vs_10": ("<=", 1.5),
}


def verdict(key, value):
    if key not in TARGETS:
        return ""
    sign, bound = TARGETS[key]
    return f"{sign} {bound}: {'met' if (value <= bound if sign == '<=' else value >= bound) else 'MISSED'}"


def rows(samples):
    for key, values in samples.items():
        median = statistics.median(values)
        figures = "".join(f"{value:>10.4g}" for value in (median, min(values), max(values)))
        yield f"{key:<36}{figures}{len(values):>5}  {verdict(key, median)}"


async def measure(names):
    samples = {}
    for name in names:
        print(f"==> {name}", file=sys.stderr, flush=True)
        async with Bench.open(name) as bench, asyncio.timeout(PATIENCE):
            part = await PARTS[name](bench)
        print("\n".join(rows(part)), file=sys.stderr, flush=True)
        samples |= part
    return samples


def main(names):
    if unknown := set(names) - PARTS.keys():
        raise SystemExit(f"No such part: {', '.join(unknown)}. The parts are: {', '.join(PARTS)}")
    samples = uvloop.run(measure(names or PARTS))
    medians = {key: statistics.median(values) for key, values in samples.items()}
    print(f"{'':<36}{'median':>10}{'min':>10}{'max':>10}{'n':>5}  target")
    print("\n".join(rows(samples)))
    print(json.dumps({key: round(value, 4) for key, value in medians.items()}))


if __name__ == "__main__":
    main(sys.argv[1:])
