"""The operator's process: logs, probes, start-up and shutdown."""

import asyncio
import contextlib
import dataclasses
import gc
import logging
import os
import signal
import socket
import sys
import uuid
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import kopf
import prometheus_client
import uvloop
from aiohttp import web
from pythonjsonlogger.json import JsonFormatter

from sluice import __version__
from sluice.app.operator import build_operator
from sluice.capabilities.metrics.gauges import InstanceCollector
from sluice.controller import kopf_setup, watches
from sluice.controller.admission import express, handlers
from sluice.controller.admission.certificates import Certificates, IssuedCertificates
from sluice.controller.admission.server import Webhook
from sluice.controller.admission.turns import Turns
from sluice.controller.core import INSTANCE_WORKERS, Controller
from sluice.controller.election import DeposedError, Election
from sluice.controller.environment import Environment
from sluice.controller.leadership import race, serve_term
from sluice.controller.reclaiming import Reclaimer
from sluice.controller.scope import ScopedApi
from sluice.controller.settings import Settings
from sluice.kube.api import ApiError, Resource, persistently
from sluice.kube.client import Client

log = logging.getLogger("sluice")
_WHO_AM_I = Resource("authentication.k8s.io/v1", "selfsubjectreviews", "SelfSubjectReview")


def serve(settings: Settings) -> None:
    _log_as_json(settings.log_level)
    # Computations run in threads, and the event loop should not wait long for its turn.
    sys.setswitchinterval(0.0002)
    # kopf asks for the user's name, and the image's user has none.
    os.environ.setdefault("USER", "sluice")
    uvloop.run(_run(settings))


def _log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    renames = {"levelname": "level", "name": "logger"}
    handler.setFormatter(JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=renames, timestamp="time"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    log.setLevel(level.upper())
    # It would log every refused object as an error, with the user's text. The handlers log their own failures.
    logging.getLogger("kopf.objects").setLevel(logging.CRITICAL)


async def _run(settings: Settings) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(128))
    stopping = asyncio.Event()
    _stop_on_signals(stopping)
    async with contextlib.AsyncExitStack() as stack:
        # The Lease and admission have connections of their own, so that they never queue behind reconciles.
        client, lease_client, admission_client = [
            await stack.enter_async_context(await Client.connect(connections=2 * INSTANCE_WORKERS)) for _ in range(3)
        ]
        environment = _in_container(Environment(offload=express.offload, with_token=client.with_token))
        transport = express.ExpressApi(ordinary=client, express=admission_client)
        controller = build_operator(ScopedApi(transport, settings), settings, environment)
        stack.push_async_callback(controller.stop)
        source = IssuedCertificates if settings.cert_manager else Certificates
        certificates = source(ScopedApi(admission_client, settings), settings.namespace, settings.name)
        webhook = Webhook(certificates, settings.webhook_port)
        stack.push_async_callback((await _serve_probes(controller, webhook)).cleanup)
        if await race(_await_cluster(controller), stopping.wait()) == 1:
            return
        for hooks in controller.hooks.background:
            await hooks.serve()
        _tune_garbage_collection()
        registry, kopf_settings = kopf_setup.configure()
        watches.register(controller.caches, settings, registry, kopf_settings)
        turns = Turns(controller.instances, controller.clock)
        finalizer = controller.reconciler.finalizer
        handlers.register(registry, controller.review, turns, finalizer, controller.role, controller.env)
        kopf_settings.admission.server = webhook.serve
        namespaces, finished = settings.named_namespaces, asyncio.Event()
        kopf_tasks = await kopf.spawn_tasks(
            registry=registry,
            settings=kopf_settings,
            clusterwide=not namespaces,
            namespaces=namespaces,
            standalone=True,
            stop_flag=finished,
        )
        tasks = [
            *kopf_tasks,
            asyncio.create_task(watches.watch_instances(controller.instances, settings), name="watch of instances"),
        ]
        # kopf has just taken the signals, and would end the watches and the webhook before the drain.
        _stop_on_signals(stopping)
        log.info("Sluice %s has started", __version__)
        lease = (settings.namespace, settings.name)
        election = Election(
            ScopedApi(lease_client, settings), lease, _identity(), settings.leadership, controller.clock
        )
        try:
            await race(_serve_until_stopped(controller, election, webhook, stopping), _first_failure(tasks))
        finally:
            finished.set()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=5)


def _in_container(environment: Environment) -> Environment:
    """Adds what the chart says of the container. With no memory limit, Kubernetes gives the node's memory."""
    if limit := int(os.environ.get("SLUICE_MEMORY_LIMIT", "0")):
        environment = dataclasses.replace(environment, memory_limit=limit, reclaim=Reclaimer(limit))
    if directory := os.environ.get("SLUICE_CRASH_DIRECTORY"):
        environment = dataclasses.replace(environment, crash_directory=Path(directory))
    return environment


def _tune_garbage_collection() -> None:
    """Freezes what is imported, or each full collection would walk it again while a step or an admission waits."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


def _stop_on_signals(stopping: asyncio.Event) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)


def _identity() -> str:
    """A pod runs one operator at a time, so one that restarts may take back its own Lease without waiting."""
    return os.environ.get("SLUICE_POD_NAME") or f"{socket.gethostname()}_{uuid.uuid4()}"


async def _first_failure(tasks: Collection[asyncio.Task[Any]]) -> None:
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    task = done.pop()
    task.result()
    raise RuntimeError(f"The task {task.get_name()!r} has ended")


async def _serve_until_stopped(
    controller: Controller, election: Election, webhook: Webhook, stopping: asyncio.Event
) -> None:
    async def linger() -> None:
        """The Service takes a moment to learn that this replica is going."""
        await stopping.wait()
        webhook.leaving = True
        await asyncio.sleep(controller.settings.leadership.linger_seconds)

    lingering = asyncio.create_task(linger())
    try:
        await serve_term(controller, election, stopping)
    except DeposedError as error:
        log.error("Exiting, since %s", error)
        controller.reconciler.crashes.excuse_all()
        # Any orderly end could wait on the very API server that did not answer.
        os._exit(1)
    log.info("This replica has handed over")
    await race(asyncio.wait([lingering]), controller.recorder.run())


async def _await_cluster(controller: Controller) -> None:
    """kopf looks for resources once, and the CRDs and the rights may have been installed a moment ago."""
    log.info("Connecting to the API server")
    identity = await persistently(lambda: controller.api.create(_WHO_AM_I, {}), awaited="the API server")
    controller.role.username = identity["status"]["userInfo"]["username"]
    namespace = next(iter(controller.settings.named_namespaces), None)
    for cache in controller.caches:
        while True:
            try:
                await controller.api.request("GET", cache.resource.path(namespace), query={"limit": "1"})
                break
            except ApiError as error:
                log.warning("Waiting until %s can be listed: %s", cache.resource.plural, error)
                await asyncio.sleep(1)


async def _serve_probes(controller: Controller, webhook: Webhook) -> web.AppRunner:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        answers = await webhook.answers()
        return web.Response(text="ok" if answers else "the webhook does not answer", status=200 if answers else 503)

    async def measurements(_: web.Request) -> web.Response:
        body = prometheus_client.generate_latest()
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    prometheus_client.REGISTRY.register(
        InstanceCollector(
            instances=controller.instances, queues=controller.queues, role=controller.role, clock=controller.clock
        )
    )
    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", measurements)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, None, controller.settings.probe_port).start()
    return runner
