"""The part of JetStream that the operator uses, in memory, and a worker that keeps to the wire protocol."""

import asyncio
import base64
import contextlib
from types import SimpleNamespace

import msgspec

from sluice.values import codec
from sluice.values.times import format_time
from sluice.worker import wire
from sluice.worker.broker import NO_STREAM, BrokerError, Connection
from tests.dialects.pulse.documents import QUEUE

ADDRESS = wire.Address("default", QUEUE)
_NO_MESSAGE, _STREAM_EXISTS, _WRONG_SEQUENCE = 10037, 10058, 10071


class Broker:
    def __init__(self, world, streams):
        self._world, self._loop, self._schedule = world, world.loop, world.schedule
        # By name: the last sequence, and each message as [sequence, subject, text].
        self.streams = {name: dict(stream) for name, stream in streams.items()}
        self.connections = []
        # When each subject was last stored.
        self._times = {}

    def wipe(self):
        self._world.note("the broker loses its data")
        self._world.judge.wiped()
        self.streams = {}
        for connection in [*self.connections]:
            connection.drop()

    def _stream(self, name):
        if name not in self.streams:
            raise BrokerError("stream not found", NO_STREAM)
        return self.streams[name]

    def _last(self, name, subject):
        return next((message for message in reversed(self._stream(name)["messages"]) if message[1] == subject), None)

    def _remove(self, name, doomed):
        stream = self._stream(name)
        stream["messages"] = [message for message in stream["messages"] if not doomed(*message[:2])]

    def serve(self, subject, data, first):
        if not subject.startswith("$JS.API."):
            return {"seq": self._store(subject, data, first)}
        body, (action, _, name) = msgspec.json.decode(data or b"{}"), subject.removeprefix("$JS.API.").rpartition(".")
        match action:
            case "STREAM.CREATE":
                if name in self.streams:
                    raise BrokerError("stream name already in use", _STREAM_EXISTS)
                self.streams[name] = {"last": 0, "messages": []}
            case "STREAM.INFO":
                stream = self._stream(name)
                subjects = {message[1]: 1 for message in stream["messages"]}
                state = {"last_seq": stream["last"], "subjects": subjects}
                return {"config": {}, "state": state, "total": len(subjects)}
            case "STREAM.MSG.GET":
                if (message := self._last(name, body["last_by_subj"])) is None:
                    raise BrokerError("no message found", _NO_MESSAGE)
                data, time = base64.b64encode(message[2].encode()), self._times.get(message[1], "")
                return {"message": {"seq": message[0], "data": data, "time": time}}
            case "STREAM.MSG.DELETE":
                self._remove(name, lambda sequence, _: sequence == body["seq"])
            case "STREAM.PURGE":
                self._remove(name, lambda sequence, subject: sequence < body["seq"] and subject == body["filter"])
            case _:
                assert action.startswith(("STREAM.UPDATE", "CONSUMER.")), f"{subject} is not modelled"
        return {"success": True}

    def _store(self, subject, data, first=False):
        entry = subject.removeprefix(ADDRESS.subject("ledger", ""))
        stream = self._stream(name := ADDRESS.tasks if entry == subject else ADDRESS.ledger)
        if first and self._last(name, subject):
            raise BrokerError("wrong last sequence", _WRONG_SEQUENCE)
        stream["last"] = sequence = stream["last"] + 1
        stream["messages"] = [*stream["messages"], [sequence, subject, data.decode()]]
        self._times[subject] = format_time(self._loop.wall())
        if name == ADDRESS.ledger:
            self._publish(ADDRESS.subject("stored", entry), data, {"Nats-Sequence": str(sequence)})
        else:
            # A worker may sit on a message, and act on it after it was withdrawn.
            delay = self._schedule.delay() if self._schedule.strikes("slow request") else self._schedule.latency()
            self._loop.call_later(delay, self._work, subject, wire.read(data, wire.Assignment))
        return sequence

    def _publish(self, subject, data, headers=None):
        for connection in self.connections:
            connection.deliver(SimpleNamespace(subject=subject, data=data, headers=headers))

    def _work(self, subject, task):
        try:
            self._remove(ADDRESS.tasks, lambda _, other: other == subject)
            if (self._last(ADDRESS.ledger, ADDRESS.epoch) or [0, 0, ""])[2] != task.epoch:
                return
            self._store(ADDRESS.claim(task.id), msgspec.json.encode(wire.Claim("worker")), first=True)
        except BrokerError:
            return
        label = " ".join(codec.loads(bytes(task.payload)))
        work = self._world.outside.begin(label, task.idempotency_key, task.attempt, lambda work: self._end(task, work))
        self._beat(task, work)

    def _beat(self, task, work):
        if work.end is None:
            beat = wire.Heartbeat("worker", [wire.handler_id(task.handler, task.handler_version)], [task.id])
            self._publish(ADDRESS.subject("heartbeat"), msgspec.json.encode(beat))
            self._loop.call_later(wire.HEARTBEAT_SECONDS, self._beat, task, work)

    def _end(self, task, work):
        result = work.result
        # The polled job is still busy when the first round asks after it.
        if work.has("query") and work.key == next(w.key for w in self._world.outside.works if w.label == work.label):
            result = result | {"status": "BUSY"}
        answer = (
            wire.Result("success", msgspec.Raw(codec.encode(result))) if work.end == "done" else wire.Result("retry")
        )
        if work.end != "killed" and ADDRESS.ledger in self.streams:
            self._store(ADDRESS.result(task.id), msgspec.json.encode(answer))


class Line(Connection):
    """A replica's connection. All that is built on `request` is the real thing."""

    def __init__(self, replica):
        self.closed = asyncio.Event()
        self._replica, self._world, self._broker = replica, replica.world, replica.world.broker
        self._listeners = {}
        self._broker.connections.append(self)

    def drop(self):
        if not self.closed.is_set():
            self.closed.set()
            self._broker.connections.remove(self)

    async def close(self):
        self.drop()

    async def send(self, subject, data=b"", headers=None):
        """The worker needs no waking, and its handlers cannot be interrupted."""

    def send_soon(self, subject, data):
        """It is lost if the replica dies or the connection drops first."""

        def arrive():
            if self._replica.alive and not self.closed.is_set():
                with contextlib.suppress(BrokerError):
                    self._broker.serve(subject, data, first=False)

        self._world.loop.call_later(0.2, arrive)

    async def send_put_off(self):
        """Each is sent in its own time."""

    async def listen(self, subject, callback):
        self._listeners[subject.removesuffix(">")] = callback

    def deliver(self, message):
        for prefix, callback in self._listeners.items():
            if message.subject.startswith(prefix) and self._replica.alive:
                self._world.spawn(callback(message))

    async def request(self, subject, data, headers=None):
        replica, schedule = self._replica, self._world.schedule
        what = subject.replace(f"default_{QUEUE}_", "").removeprefix(ADDRESS.subject(""))
        writes = not subject.startswith("$JS.API.") or ".DELETE." in subject
        # The operator checks the epoch every two seconds, which would use up all the faults.
        busy = not (b'ledger.epoch"' in data or ".INFO." in subject)
        await (replica.point(f"before {what}") if writes else replica.reach())
        if busy and schedule.strikes("wiped broker"):
            self._broker.wipe()
        if busy:
            await asyncio.sleep(schedule.latency())
        if self.closed.is_set():
            raise BrokerError("the connection closed")
        try:
            return self._broker.serve(subject, data, bool(headers))
        finally:
            if busy:
                self._world.note(f"{replica.name}: {what}")
                if schedule.strikes("broken connection"):
                    self._world.note(f"{replica.name}: loses the broker")
                    self.drop()
                await (replica.point(f"after {what}") if writes else asyncio.sleep(schedule.latency()))
                if self.closed.is_set():
                    raise BrokerError("the connection closed")
