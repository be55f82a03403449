"""One simulated run: a cluster, its operators as they come and go, and the story from the first write to the last."""

import asyncio
import itertools
import logging
import traceback
from dataclasses import asdict
from functools import cache
from types import SimpleNamespace
from unittest import mock

from sluice.api import commands, names
from sluice.controller.admission.stamps import stamps
from sluice.dialects import definitions
from sluice.dialects.loading import compile_text
from sluice.engine.views import FINISHED_PHASES
from sluice.kube.api import ApiError
from sluice.kube.objects import annotations_of
from tests.simulation.broker import Broker
from tests.simulation.clock import VirtualLoop
from tests.simulation.judge import Judge
from tests.simulation.network import Network
from tests.simulation.outside import Outside
from tests.simulation.replica import USERNAME, Replica
from tests.simulation.reviewer import Reviewer
from tests.simulation.schedule import LONGEST_DELAY
from tests.simulation.server import Server, merge
from tests.simulation.store import MemoryStore
from tests.simulation.user import DEFINITIONS, INSTANCES, NAME, User
from tests.simulation.widgets import Widgets
from tests.support import T0

# Seconds.
_AFTERMATH = 3600
_PATIENCE = 4 * 3600
# Compiling is pure, and every new process would do it again.
_compiled = cache(lambda text, dialect, documents: compile_text(text, dialect, dict(documents)))
_COMPILE_ONCE = mock.patch.object(
    definitions,
    "compile_text",
    lambda text, dialect, documents: _compiled(text, dialect, (*(documents or {}).items(),)),
)


class World(logging.Handler):
    def __init__(self, schedule, scenario, snapshot=None):
        super().__init__(logging.ERROR)
        self.schedule, self.scenario = schedule, scenario
        self._snapshot = snapshot or {"time": T0, "objects": [], "works": [], "streams": {}, "sent": 0, "nonces": 0}
        self.loop = VirtualLoop(self._snapshot["time"])
        self.store = MemoryStore(self.loop.wall, schedule.random) if schedule.has_store else None
        self.trace = []
        # When each write or effect set out.
        self.moments = []
        self.late_writes = set()
        self.outcome = None
        self._nonces = itertools.count(self._snapshot["nonces"])
        self.replicas, self._lives = [], itertools.count(1)
        self._steady_at = 0
        self._restarts = True
        self._store_trouble = None
        self._listeners, self._tasks = [], []

    def run(self):
        """Afterwards, `judge.faults` says what went wrong, and `outcome` how the instance ended."""
        self._drive(self._to_the_end)
        return self

    def run_to_crash(self):
        """Returns all that outlasts the operator's first crash, once the work that it had started is over."""
        self._restarts = False
        return self._drive(self._to_the_crash)

    def _drive(self, story):
        log = logging.getLogger("sluice")
        log.addHandler(self)
        propagated, log.propagate = log.propagate, False
        self.loop.set_exception_handler(lambda _, context: self._internal_error(context.get("exception"), context))
        try:
            with (
                _COMPILE_ONCE,
                Network(self).connected(),
                asyncio.Runner(loop_factory=lambda: self.loop) as runner,
            ):
                return runner.run(story())
        finally:
            log.removeHandler(self)
            log.propagate = propagated

    def emit(self, record):
        if not any(isinstance(argument, ApiError) for argument in record.args or ()):
            self._internal_error(record.exc_info and record.exc_info[1], record.getMessage())

    def _internal_error(self, error, message):
        if not isinstance(error, ApiError):
            self.judge.object(f"an internal error: {''.join(traceback.format_exception(error)) if error else message}")

    def note(self, what):
        self.trace.append((self.loop.time(), what))

    def nonce(self):
        return f"{next(self._nonces):010x}"

    def changed(self):
        listeners, self._listeners = self._listeners, []
        for event in listeners:
            event.set()

    def next_change(self):
        self._listeners.append(event := asyncio.Event())
        return event

    async def until(self, holds):
        while not holds():
            await self.next_change().wait()

    @property
    def instance(self):
        return self.server.get(INSTANCES, NAME)

    def doomed(self, obj):
        """It was deleted, or its parent was."""
        live = {other["metadata"]["uid"] for other in self.server.all(INSTANCES)}
        owners = {owner["uid"] for owner in obj["metadata"].get("ownerReferences", ())}
        return "deletionTimestamp" in obj["metadata"] or not owners <= live

    @property
    def unsteady(self):
        """Whether a write may come from a process that is not the one and only leader."""
        return len(self.replicas) > 1 or self.loop.time() < self._steady_at

    def _lead(self):
        self.replicas.append(Replica(self, f"operator {next(self._lives)}"))
        self.note(f"{self.replicas[-1].name} leads")

    def disturb(self, replica, fault):
        if fault == "handover":
            self.spawn(replica.hand_over())
        elif fault == "crash":
            replica.die()
        elif len(self.replicas) == 1:
            # It has lost its Lease, and has yet to find out.
            self._expose()
            self._lead()
            self.loop.call_later(self.schedule.random.uniform(0, LONGEST_DELAY), self.disturb, replica, "crash")

    def _expose(self):
        self.judge.expose()
        self._steady_at = self.loop.time() + LONGEST_DELAY

    def ended(self, replica):
        self.note(f"{replica.name} has ended")
        if not replica.settled:
            self._expose()
        self.replicas.remove(replica)
        if not self.replicas and self._restarts:
            self.loop.call_later(self.schedule.delay(), lambda: self._restarts and self._lead())
        self.changed()

    def spawn(self, work):
        self._tasks.append(task := asyncio.create_task(work))
        return task

    def _admit(self, new, old, user):
        env = SimpleNamespace(clock=self.loop.wall, nonce=self.nonce)
        stamped = stamps(new, old, {"username": user}, own=user == USERNAME, env=env)
        if old is None and names.RUN_ID in stamped:
            stamped[names.RUN_ID] = f"run-{self.nonce()}"
        # Admission only guesses whether the first commit will need the finalizer, so either guess must be safe.
        guessed = {"finalizers": [names.FINALIZER]} if old is None and self.schedule.stamps_finalizer else {}
        return merge(new, {"metadata": {"annotations": stamped} | guessed})

    def annotate(self, plural, name, key, value):
        self.note(f"user: {key}={value}")
        self.server.patch(plural, name, {"metadata": {"annotations": {key: value}}}, "user")

    async def _open(self):
        self.server = Server(self._admit, self._snapshot["objects"])
        self.outside = Outside(self, self._snapshot["works"])
        self.broker = Broker(self, self._snapshot["streams"])
        self.widgets = Widgets(self)
        self.judge = Judge(self)
        if self.store and self.schedule.seeded:
            self._store_trouble = self.spawn(self.store.misbehave(self.note))
        self.user, self.reviewer = User(self, self._snapshot["sent"]), Reviewer(self)
        self.server.watchers.append(lambda plural, *_: plural in (INSTANCES, DEFINITIONS) and self.changed())
        self._lead()
        if self.instance:
            self._expose()
        else:
            await self.user.begin()

    def _finished(self):
        if not self.instance:
            return True
        posted = any(map(commands.kind_of, annotations_of(self.instance)))
        return self.instance["status"].get("phase") in FINISHED_PHASES and not posted

    @property
    def cut_short(self):
        """Whether the schedule's cancel, deletion or timeout has ended the instance."""
        if not (self.schedule.interruption and self._finished()):
            return False
        obj = self.instance
        return not obj or "state" not in obj["status"] or obj["metadata"]["uid"] in self.judge.endings.stopped

    async def _to_the_end(self):
        try:
            async with asyncio.timeout(_PATIENCE):
                await self._open()
                await self.user.send_commands()
                await self.until(self._finished)
        except TimeoutError:
            status = {key: value for key, value in self.instance["status"].items() if key != "state"}
            self.judge.object(f"the instance is stuck: {status}")
        else:
            # Tidying up is disturbed too, and must be done once things are calm.
            await asyncio.sleep(LONGEST_DELAY)
            self.schedule.calm()
            if self._store_trouble:
                self._store_trouble.cancel()
            for _ in range(_AFTERMATH // LONGEST_DELAY):
                await asyncio.sleep(LONGEST_DELAY)
                if not (leftovers := list(self.judge.leftovers())):
                    break
            else:
                self.judge.object("; ".join(leftovers))
            if self.store:
                await self.judge.records.read_back()
            self.outcome = self.judge.outcome(self.instance)
        self._restarts = False
        for replica in [*self.replicas]:
            replica.die()
        await asyncio.sleep(0.001)

    async def _to_the_crash(self):
        await self._open()
        self.spawn(self.user.send_commands())
        await self.until(lambda: not self.replicas)
        await asyncio.sleep(10)
        return {
            "time": self.loop.wall(),
            "objects": [(plural, obj) for (plural, _), obj in self.server.objects.items()],
            "works": [asdict(work) for work in self.outside.works],
            "streams": self.broker.streams,
            "sent": self.user.sent,
            "nonces": next(self._nonces),
        }
