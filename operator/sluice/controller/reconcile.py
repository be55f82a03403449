"""The stages of one reconcile. Its effects start only after the commit that records them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from sluice.api import names
from sluice.controller import annotations, announcements, status
from sluice.controller.catching_up import CatchingUp
from sluice.controller.commits import Commits, ReconcileCache, dispatch
from sluice.controller.environment import Role
from sluice.controller.finalizer import Finalizer
from sluice.controller.hooks import Commit, Hooks, InstanceSnapshot
from sluice.controller.memory import Allowance
from sluice.controller.recorder import Recorder
from sluice.controller.slicing import Slicer, is_light
from sluice.controller.workqueue import WorkQueue
from sluice.engine import timing
from sluice.engine.advance import Advanced
from sluice.engine.effects import Perform, outstanding, stamp_all
from sluice.engine.inputs import Cancelled, Command, Held, Input, Suspension, TimedInput
from sluice.engine.ledger import LedgerEntry
from sluice.engine.state import State
from sluice.kube.cache import Cache
from sluice.kube.objects import Object, annotations_of, key_of
from sluice.kube.packs import MissingPackError
from sluice.runtime.executor import Executor
from sluice.values.times import SECOND, Clock

# In the ledger: the commands that a commit has taken, and whose annotations may still be there.
_HANDLED = LedgerEntry("handled", list[str], [])
_RESTORED = (
    "This instance was created with a run id already on it, as from a backup, so its steps may have run before. "
    "Resolve with retry to let it run, or with fail."
)


@dataclass(frozen=True)
class _Commands:
    """The command annotations on an instance."""

    posted: list[annotations.Posted]
    # By id, those that no commit has taken.
    new: dict[str, Command]

    @classmethod
    def of(cls, snapshot: InstanceSnapshot) -> "_Commands":
        posted, handled = annotations.posted(snapshot.obj), _HANDLED.get(snapshot.state)
        return cls(posted, {command.id: command.event() for command in posted if command.id not in handled})

    def taken_by(self, turn: timing.Turn) -> list[annotations.Posted]:
        later = {input.at for input in turn.later if isinstance(input, TimedInput)}
        return [
            command for command in self.posted if command.id not in self.new or self.new[command.id].at not in later
        ]


@dataclass(kw_only=True)
class Stages:
    instances: Cache
    queue: WorkQueue
    hooks: Hooks
    executors: Mapping[str, Executor]
    catching_up: CatchingUp
    slicer: Slicer
    commits: Commits
    finalizer: Finalizer
    recorder: Recorder
    role: Role
    clock: Clock

    async def run(self, committed: InstanceSnapshot, cache: ReconcileCache, allowance: Allowance) -> bool:
        """Returns whether there is more to compute right away."""
        # The clock is read first, so that no deadline is judged that passes while this reconcile waits.
        heard = self.clock()
        commands = _Commands.of(committed)
        await self._adopt_calls(committed, cache, heard)
        snapshot = _with_own_uid(committed, cache.uid)
        inputs = await self._collect_inputs(snapshot, cache, commands, restored=_is_restored(committed, cache.uid))
        inputs = self._refuse(snapshot, inputs)
        snapshot = await self._revise(snapshot, inputs)
        turn = self._order_with_deadlines(snapshot, inputs, heard)
        taken = commands.taken_by(turn)
        advanced = await self._advance(snapshot, cache, turn, allowance)
        snapshot, commit = await self._commit(committed, snapshot, cache, advanced, turn.inputs, taken)
        wake_at = self._plan_next_reconcile(snapshot, turn, advanced)
        await self._act(snapshot, commit, taken)
        return wake_at is not None and wake_at <= self.clock()

    async def _adopt_calls(self, committed: InstanceSnapshot, cache: ReconcileCache, heard: int) -> None:
        # A restored state is about to be held for review, and until then its calls must not be adopted.
        if status.has_state(committed.obj) and committed.state.identity.uid == cache.uid:
            dispatch(committed, cache)
        await self.catching_up.before_turn(committed, cache.dispatcher, heard)

    async def _collect_inputs(
        self, snapshot: InstanceSnapshot, cache: ReconcileCache, commands: _Commands, *, restored: bool
    ) -> list[Input]:
        obj, state = snapshot.obj, snapshot.state
        inputs = [*cache.dispatcher.inputs]
        if restored:
            inputs.append(Held("restored", _RESTORED))
        if (suspended := bool(obj["spec"].get("suspend"))) != state.suspended:
            inputs.append(Suspension(suspended))
        inputs += commands.new.values()
        cancelling = state.root and state.root.failure and state.root.failure.kind == "cancelled"
        if obj["metadata"].get("deletionTimestamp") and not state.ending and not cancelling:
            inputs.append(Cancelled(reason="the instance was deleted"))
        for hooks in self.hooks.inputs:
            inputs += await hooks.collect(snapshot)
        return inputs

    def _refuse(self, snapshot: InstanceSnapshot, inputs: list[Input]) -> list[Input]:
        for hooks in self.hooks.inputs:
            inputs = [hooks.refuse(snapshot, input) for input in inputs]
        return inputs

    async def _revise(self, snapshot: InstanceSnapshot, inputs: list[Input]) -> InstanceSnapshot:
        for hooks in self.hooks.inputs:
            snapshot = await hooks.revise(snapshot, inputs)
        return snapshot

    def _order_with_deadlines(self, snapshot: InstanceSnapshot, inputs: list[Input], heard: int) -> timing.Turn:
        state = snapshot.state
        if self.role.draining:
            # A draining process starts no task, so a deadline would wait for a computation for ever.
            state = msgspec.structs.replace(state, spare_slices=0)
        turn = timing.next_turn(snapshot.context.definition.program, state, inputs, heard, self.clock())
        for hooks in self.hooks.inputs:
            hooks.put_off(snapshot, turn.later)
        return turn

    async def _advance(
        self, snapshot: InstanceSnapshot, cache: ReconcileCache, turn: timing.Turn, allowance: Allowance
    ) -> Advanced:
        secrets: dict[str, Any] = {}
        for hooks in self.hooks.inputs:
            secrets |= await hooks.secrets(snapshot)
        # The next leader could not tell whether an attempt committed now had begun, so a draining process begins none.
        draining = self.role.draining
        if draining:
            turn = turn._replace(inputs=[*turn.inputs, Suspension(True)])
        program, small = snapshot.context.definition.program, cache.small and is_light(snapshot.state)
        advanced = await self.slicer.advance(allowance, program, snapshot.state, turn, secrets, small=small)
        if draining:
            advanced.state.suspended = bool(snapshot.obj["spec"].get("suspend"))
        return advanced

    async def _commit(
        self,
        committed: InstanceSnapshot,
        snapshot: InstanceSnapshot,
        cache: ReconcileCache,
        advanced: Advanced,
        inputs: list[Input],
        taken: list[annotations.Posted],
    ) -> tuple[InstanceSnapshot, Commit | None]:
        """Writes the status if anything changed. The write, once it has landed, starts the new calls."""
        state = advanced.state
        _HANDLED.clear(state)
        if taken:
            _HANDLED.set(state, [command.id for command in taken])
        fresh = [effect.call for effect in advanced.effects if isinstance(effect, Perform)]
        tickets = {}
        for call in fresh:
            executor = self.executors.get(call.kind)
            if executor and (ticket := await executor.ticket(snapshot.context, call)) is not None:
                tickets[call.step] = ticket
        stamp_all(state, tickets)
        for hooks in self.hooks.commits:
            await hooks.before_commit(snapshot, state)
        unchanged = status.has_state(snapshot.obj) and _same(state, committed.state) and status.is_current(snapshot.obj)
        if unchanged and not self.commits.must_inflate(cache):
            cache.dispatcher.acknowledge(inputs)
            return snapshot, None
        calls = outstanding(snapshot.context.definition.program, state)
        intended = InstanceSnapshot(snapshot.obj, snapshot.context, state, calls)
        before = await self.finalizer.add_if_needed(intended)
        fresh_ids = frozenset(call.id for call in fresh)
        snapshot = await self.commits.write(intended.on(before), cache, inputs, fresh_ids, advanced.wake_at)
        announcements.announce(self.recorder, before, snapshot, committed.state)
        return snapshot, Commit(committed, inputs)

    def _plan_next_reconcile(self, snapshot: InstanceSnapshot, turn: timing.Turn, advanced: Advanced) -> int | None:
        self.catching_up.after_turn(snapshot, turn)
        wake_at = self.clock() if turn.later else advanced.wake_at
        if wake_at is not None:
            self.queue.add_after(key_of(snapshot.obj), (wake_at - self.clock()) / SECOND)
        return wake_at

    async def _act(self, snapshot: InstanceSnapshot, commit: Commit | None, taken: list[annotations.Posted]) -> None:
        for hooks in self.hooks.commits:
            await hooks.committed(snapshot, commit)
        snapshot = snapshot.on(await annotations.remove(self.instances, snapshot.obj, taken))
        if snapshot.state.ending:
            await self.finish(snapshot.obj)
        await self.finalizer.release_if_done(snapshot)

    async def finish(self, obj: Object) -> None:
        """The last stage, which is the only one for an instance that has ended and is asked nothing."""
        try:
            for hooks in self.hooks.commits:
                await hooks.finished(obj)
        except MissingPackError:
            await self.commits.confirm(obj)
            raise


def _is_restored(committed: InstanceSnapshot, uid: str) -> bool:
    """Whether the instance has just come from a backup, with its state or without."""
    if not status.has_state(committed.obj):
        return names.RESTORED in annotations_of(committed.obj)
    return committed.state.identity.uid != uid and not committed.state.ending


def _with_own_uid(committed: InstanceSnapshot, uid: str) -> InstanceSnapshot:
    """A restored state has the uid of the object that it was saved from."""
    if committed.state.identity.uid == uid:
        return committed
    state = committed.state.copy()
    state.identity = msgspec.structs.replace(state.identity, uid=uid)
    return replace(committed, state=state, context=replace(committed.context, identity=state.identity))


def _same(state: State, committed: State) -> bool:
    """Dropping the list of handled commands is not worth a write of its own."""
    stale = {_HANDLED.key: _HANDLED.get(committed)} if _HANDLED.is_set(committed) else {}
    return msgspec.structs.replace(state, ledger=stale | state.ledger) == committed
