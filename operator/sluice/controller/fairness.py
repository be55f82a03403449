"""The order in which a work queue serves its keys: namespaces take turns, and so do the groups within each."""

import math
from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from sluice.kube.objects import Key

# Beside another group, or another namespace, new work begins only while its group has fewer reconciles running than
# this, since each lengthens the others' wait at the API server. A group that is alone is not held back: etcd, NATS and
# the event loop then work in larger batches, and a crowd goes faster.
_BESIDE_A_GROUP = 8
_BESIDE_A_NAMESPACE = 3
# In so many turns in a row, the limit rises by one or by a tenth.
_TURNS_TO_RISE = 16
# Beside a namespace it first stays for this many, or a neighbour that starts a run every second would find it high.
_TURNS_HELD = 500
# Until that limit has grown past this, it is the most reconciles of any kind that a namespace has.
_SHARED_WORKERS = 48


class Place(NamedTuple):
    """Where a key queues within its namespace."""

    group: str = ""
    # New work goes after all else in its group.
    new: bool = False


@dataclass
class _Group:
    under_way: OrderedDict[Key, None] = field(default_factory=OrderedDict)
    new: OrderedDict[Key, None] = field(default_factory=OrderedDict)

    def line(self, place: Place) -> OrderedDict[Key, None]:
        return self.new if place.new else self.under_way


class _Company:
    """The limit on new work that comes from others having been served lately."""

    def __init__(self, least: int, held: int = 0) -> None:
        self._least = least
        self._held = held
        self._turns = 0
        self._last: str | None = None
        self.limit = math.inf

    def note(self, served: str) -> None:
        if self._last not in (None, served):
            self.limit, self._turns = self._least, 0
        elif self._turns < self._held:
            self._turns += 1
        else:
            self.limit += max(1, self.limit / 10) / _TURNS_TO_RISE
        self._last = served


class FairLine:
    def __init__(self, workers: int) -> None:
        # A namespace leaves a quarter of the workers free, so that another's key need not wait for a reconcile to end.
        self._namespace_workers = workers - workers // 4
        self._places: dict[Key, Place] = {}
        self._namespaces: OrderedDict[str, OrderedDict[str, _Group]] = OrderedDict()
        # The workers in use, by namespace, and by namespace and group.
        self._working: Counter[str | tuple[str, str]] = Counter()
        self._of_namespaces = _Company(_BESIDE_A_NAMESPACE, _TURNS_HELD)
        self._of_groups = _Company(_BESIDE_A_GROUP)

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, key: Key) -> bool:
        return key in self._places

    def add(self, key: Key, place: Place) -> None:
        if self._places.get(key) != place:
            self.discard(key)
            self._places[key] = place
            groups = self._namespaces.setdefault(key[0], OrderedDict())
            groups.setdefault(place.group, _Group()).line(place)[key] = None

    def discard(self, key: Key) -> None:
        if (place := self._places.pop(key, None)) is None:
            return
        groups = self._namespaces[key[0]]
        group = groups[place.group]
        del group.line(place)[key]
        if not (group.under_way or group.new):
            del groups[place.group]
        if not groups:
            del self._namespaces[key[0]]

    def pop(self) -> Key | None:
        """The next key that may run. Only those that have workers are passed over, so the search is short."""
        new_workers = min(self._of_namespaces.limit, self._of_groups.limit)
        namespace_workers = min(self._namespace_workers, max(_SHARED_WORKERS, self._of_namespaces.limit))
        for namespace, groups in self._namespaces.items():
            if self._working[namespace] + 1 > namespace_workers:
                continue
            for name, group in groups.items():
                if group.under_way or self._working[namespace, name] + 1 <= new_workers:
                    key = next(iter(group.under_way or group.new))
                    self._namespaces.move_to_end(namespace)
                    groups.move_to_end(name)
                    self.discard(key)
                    self._of_namespaces.note(namespace)
                    # The key of an object that is gone has no group.
                    if name:
                        self._of_groups.note(name)
                    return key
        return None

    def count_workers(self, namespace: str, group: str, change: int) -> None:
        for owner in (namespace, (namespace, group)):
            self._working[owner] += change
            if not self._working[owner]:
                del self._working[owner]
