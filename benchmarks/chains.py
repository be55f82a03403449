"""Ten tasks in a row, through a queue and as Jobs, each against its baselines."""

import asyncio
import json
import statistics
from functools import partial
from pathlib import Path

from benchmarks.bench import ROUNDS, each, ratios, timed
from benchmarks.processes import with_cpu_ms
from benchmarks.temporal_peer import STEPS, temporal
from e2e.queues import Workers, declare_queue, pulse, task
from sluice.api import names
from sluice.kube.api import INSTANCES, JOBS

AT_ONCE = 200
ALONE_RUNS = 9
# Seconds before each lone run. Temporal is slower with none, so the figures for both are given.
REST = 0.3
PAYLOAD = {"order": "A-1001", "amount": 12}
CHAIN = pulse(*(task(f"step{n}", "echo") for n in range(STEPS)))
# The chain's status in mid-course, as 0.1.0 wrote it. It stays fixed, so that the floor compares across releases.
FLOOR_STATUS = json.loads(Path(__file__).with_name("floor_status.json").read_text())
WORKER_ARGUMENTS = ["--concurrency=100"]
HANDLERS = """
from sluice.worker import Worker

worker = Worker()

@worker.handler("echo", version="1")
async def echo(payload, task):
    return payload
"""


async def step_ms_alone(run, rest=REST):
    """Milliseconds for a step: the median of some lone runs, after two to warm up."""
    times = []
    for _ in range(2 + ALONE_RUNS):
        await asyncio.sleep(rest)
        times.append(await timed(run()) / STEPS * 1000)
    return statistics.median(times[2:])


async def steps_per_s(run):
    """Steps a second."""
    return AT_ONCE * STEPS / await timed(asyncio.gather(*(run() for _ in range(AT_ONCE))))


async def _mid_run_status(bench):
    statuses = bench.watch(INSTANCES)
    run = asyncio.create_task(bench.run("chain", PAYLOAD))
    async for instance in statuses:
        if instance["status"].get("steps", [{}])[-1].get("task") == f"step{STEPS // 2 - 1}":
            await statuses.aclose()
            await run
            return instance["status"]


async def unserved_instances(bench, count):
    """Instances of a shard that no operator serves."""
    objects = [await bench.create("chain", PAYLOAD, labels={names.SHARD: "nobody"}) for _ in range(count)]
    # As admission does for the instances that are served.
    untracked = {"metadata": {"managedFields": [{}]}}
    objects = [await bench.api.patch(INSTANCES, bench.ns.name, obj["metadata"]["name"], untracked) for obj in objects]
    await bench.settled_writes()
    return objects


async def _write_floor(bench, status):
    """Conditional status writes: one at a time, and in a crowd."""
    objects = await unserved_instances(bench, AT_ONCE)

    async def write(index):
        for _ in range(STEPS):
            changed = status | {"runId": objects[index]["metadata"]["resourceVersion"].zfill(36)}
            objects[index] = await bench.api.replace_status(INSTANCES, objects[index], changed)

    alone = statistics.median([await timed(write(index)) / STEPS * 1000 for index in range(ALONE_RUNS)])
    return alone, AT_ONCE * STEPS / await timed(each(range(AT_ONCE), write, AT_ONCE))


async def _sluice(bench, applied):
    def run():
        return bench.run("chain", PAYLOAD, applied=applied)

    alone, before = (await step_ms_alone(run), await step_ms_alone(run, 0)), await bench.settled_writes()
    crowd, cpu = await with_cpu_ms(steps_per_s(run), per=AT_ONCE * STEPS)
    return alone, crowd, (await bench.settled_writes() - before) / (AT_ONCE * STEPS), cpu


async def _peer():
    async with temporal() as start:
        run = partial(start, PAYLOAD)
        return await step_ms_alone(run), await step_ms_alone(run, 0), await steps_per_s(run)


def prepare_chain(bench):
    declare_queue(bench.ns)
    Workers(bench.ns, HANDLERS, arguments=WORKER_ARGUMENTS)
    bench.define("chain", CHAIN)


async def queues(bench):
    """A shared machine's speed drifts, so each round has its own baselines, and a ratio compares within a round."""
    prepare_chain(bench)
    status, rounds = await _mid_run_status(bench), []
    # Before any crowd, whose Started and Completed Events are mostly shed.
    before = await bench.settled_writes()
    await bench.run("chain", PAYLOAD)
    lone_writes = (await bench.settled_writes() - before) / STEPS
    for _ in range(ROUNDS):
        _, own_floor = await _write_floor(bench, status)
        write_ms, floor = await _write_floor(bench, FLOOR_STATUS)
        (alone, unrested), crowd, writes, cpu = await _sluice(bench, applied=False)
        peer_alone, peer_unrested, peer_crowd = await _peer()
        (applied_alone, _), applied_crowd, *_ = await _sluice(bench, applied=True)
        rounds.append(
            {
                "step_ms": alone,
                "temporal_step_ms": peer_alone,
                "step_latency_vs_temporal": alone / peer_alone,
                "back_to_back_step_ms": unrested,
                "back_to_back_temporal_step_ms": peer_unrested,
                "back_to_back_latency_vs_temporal": unrested / peer_unrested,
                "steps_per_s": crowd,
                "temporal_steps_per_s": peer_crowd,
                "throughput_vs_temporal": crowd / peer_crowd,
                "status_bytes": len(json.dumps(status)),
                "floor_write_ms": write_ms,
                "floor_writes_per_s": floor,
                "throughput_vs_write_floor": crowd / floor,
                "throughput_vs_own_write_floor": crowd / own_floor,
                "writes_per_step": writes,
                **{f"cpu_ms_per_step_{party}": ms for party, ms in sorted(cpu.items())},
                "applied_step_ms": applied_alone,
                "applied_latency_vs_temporal": applied_alone / peer_alone,
                "applied_steps_per_s": applied_crowd,
                "applied_throughput_vs_temporal": applied_crowd / peer_crowd,
            }
        )
    return {key: [figures[key] for figures in rounds] for key in rounds[0]} | {"lone_writes_per_step": [lone_writes]}


async def _bare_jobs(bench):
    container = {"name": "task", "image": "busybox:local", "command": ["true"]}
    pod = {"restartPolicy": "Never", "automountServiceAccountToken": False, "containers": [container]}
    for _ in range(STEPS):
        body = {"metadata": {"generateName": "bare-", "namespace": bench.ns.name}, "spec": {"template": {"spec": pod}}}
        name = (await bench.api.create(JOBS, body))["metadata"]["name"]
        async for job in (jobs := bench.watch(JOBS, f"metadata.name={name}")):
            if any(condition["type"] == "Complete" for condition in job["status"].get("conditions", ())):
                await jobs.aclose()


async def jobs(bench):
    tasks = [{f"step{n}": {"run": {"shell": {"command": "true"}}}} for n in range(STEPS)]
    bench.define("jobs", json.dumps({"document": {"dsl": "1.0", "namespace": "bench", "name": "jobs"}, "do": tasks}))
    ours, bare = [], []
    for _ in range(ROUNDS):
        ours.append(await timed(bench.run("jobs")) / STEPS)
        bare.append(await timed(_bare_jobs(bench)) / STEPS)
    return {"job_step_s": ours, "job_completion_s": bare, "job_chain_vs_job_completion": ratios(ours, bare)}
