"""Which faults a run meets. Its name decides everything.

That is `SCENARIO`, `SCENARIO:SEED`, `SCENARIO:crash-POINT`, or an interruption and its second: `SCENARIO:cancel-1.25`.
With `+store` after the scenario, the installation has an object store, which has faults of its own under a seed.
`+batches` is the same with a record's buffer so small that a few steps make several batches, and fill it.
`+spill` is the same with a large input, and with every pack in the store.
"""

import random
from collections import Counter

# Each fault's chance at one opportunity, where a seed turns it on.
CHANCES = {
    # At a point, which is just before or just after a write or an effect.
    "crash": 0.03,
    "handover": 0.02,
    "second leader": 0.02,
    "freeze": 0.02,
    # At a request.
    "refused request": 0.04,
    "slow request": 0.04,
    "lost reply": 0.08,
    "late write": 0.04,
    # At a request to the broker.
    "broken connection": 0.03,
    "wiped broker": 0.01,
    # At a request to a Connector or the sink.
    "unreachable server": 0.04,
    "failing sink": 0.08,
    # At a watch event.
    "dropped event": 0.05,
    "repeated event": 0.1,
    "late event": 0.15,
    # At a piece of work.
    "killed work": 0.15,
    "slow work": 0.1,
    # Once a run.
    "reused name": 0.6,
    "suspension": 0.5,
    "large data": 0.7,
    "classified data": 0.7,
    "a sink": 0.1,
}
INTERRUPTIONS = ("cancel", "deletion", "timeout")
_INTERRUPTED = 0.3
# So that every run gets through: an IDEMPOTENT step survives only so many losses.
_MOST = {
    "killed work": 2,
    "wiped broker": 1,
    "crash": 4,
    "handover": 2,
    "second leader": 2,
    "freeze": 2,
    "unreachable server": 2,
}
_MOST_OF_OTHERS = 6
# Seconds: the longest that a request or an event is held up, that a process freezes, or that two lead.
LONGEST_DELAY = 40


class Schedule:
    def __init__(self, name):
        scenario, _, plan = name.partition(":")
        self.scenario, _, store = scenario.partition("+")
        self.has_store, self.has_small_buffer = bool(store), store == "batches"
        self.spills = store == "spill"
        self.seeded = plan.isdigit()
        self.stamps_finalizer = self.seeded and int(plan) % 2 == 1
        self.random = random.Random(name if plan.isdigit() else self.scenario)
        self.struck = Counter()
        # The faults that had an opportunity.
        self.possible = set()
        self.points = 0
        self._crash_at = int(plan.removeprefix("crash-")) if plan.startswith("crash-") else None
        # A few kinds at a time, some of them in bursts, get deeper than all of them at once.
        chosen = [fault for fault in CHANCES if plan.isdigit() and self.random.random() < 0.45]
        self._chances = {fault: CHANCES[fault] * self.random.choice([1, 1, 3, 8]) for fault in chosen}
        # No request outlasts the run that it creates, since none is held up and only one process leads.
        self.prompt = not {"slow request", "late write", "second leader", "freeze"} & set(chosen)
        # What cuts the instance short, and how many seconds after its start.
        kind, _, seconds = plan.partition("-")
        self.interruption = (kind, float(seconds)) if kind in INTERRUPTIONS else None
        if plan.isdigit() and self.random.random() < _INTERRUPTED:
            self.interruption = (self.random.choice(INTERRUPTIONS), round(self.random.expovariate(1 / 6), 1))

    def strikes(self, fault):
        self.possible.add(fault)
        if fault == "crash":
            self.points += 1
        chance = self._chances.get(fault) if self.struck[fault] < _MOST.get(fault, _MOST_OF_OTHERS) else None
        if hit := (chance and self.random.random() < chance) or (fault == "crash" and self.points == self._crash_at):
            self.struck[fault] += 1
        return hit

    def calm(self):
        self._chances = {}

    def latency(self):
        return self.random.uniform(0.001, 0.03)

    def delay(self):
        """Mostly short, since most races are."""
        return LONGEST_DELAY * self.random.random() ** 3
