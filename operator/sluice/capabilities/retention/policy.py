"""Which finished instances are past their limits."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import Field

from sluice.api import names
from sluice.api.retention import Limits, Retention
from sluice.engine.views import FINISHED_PHASES
from sluice.kube.objects import Object, key_of, label_of
from sluice.values.times import DAY, SECOND, parse_time


class Defaults(Retention):
    """The chart's `retention` values."""

    completed: Limits | None = Limits.model_validate({"maxAgeSeconds": 7 * DAY // SECOND, "maxCount": 100})
    failed: Limits | None = Limits.model_validate({"maxAgeSeconds": 30 * DAY // SECOND, "maxCount": 100})
    revision_grace_seconds: int = Field(default=300, ge=1)


class Expiry(NamedTuple):
    # Oldest first.
    expired: list[Object]
    # When the next one expires by age.
    wake_at: int | None


def is_finished(instance: Object) -> bool:
    return instance.get("status", {}).get("phase") in FINISHED_PHASES


def is_managed(instance: Object) -> bool:
    return label_of(instance, names.MANAGED_BY) == "sluice"


def covers_all(own: Retention, defaults: Retention) -> bool:
    """Whether instances that Sluice does not manage are deleted too."""
    return (own.instances or defaults.instances) == "All"


def _limit(field: str, *layers: Limits | None) -> int | None:
    value = next((getattr(layer, field) for layer in layers if layer and getattr(layer, field) is not None), -1)
    return None if value < 0 else int(value)


def judge(instances: Iterable[Object], own: Retention, defaults: Retention, now: int) -> Expiry:
    """Applies a definition's own limits, or else the defaults, to its instances."""
    everything = covers_all(own, defaults)
    ended = [
        (parse_time(instance["status"]["completedAt"]), instance)
        for instance in instances
        if is_finished(instance)
        and not instance["metadata"].get("deletionTimestamp")
        and (everything or is_managed(instance))
    ]
    ended.sort(key=lambda pair: (pair[0], key_of(pair[1])), reverse=True)
    expired, times = [], []
    for completed, layers in ((True, (own.completed, defaults.completed)), (False, (own.failed, defaults.failed))):
        age, count = _limit("max_age_seconds", *layers), _limit("max_count", *layers)
        kind = [pair for pair in ended if (pair[1]["status"]["phase"] == "Completed") == completed]
        for rank, (time, instance) in enumerate(kind):
            if (count is not None and rank >= count) or (age is not None and time + age * SECOND <= now):
                expired.append(instance)
            elif age is not None:
                times.append(time + age * SECOND)
    return Expiry(expired[::-1], min(times, default=None))
