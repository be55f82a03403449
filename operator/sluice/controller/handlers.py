"""All that kopf is used for: watches and admission.

Its change handlers, timers and daemons patch unconditionally, add finalizers and copy the spec into annotations, none
of which suits a state machine.
"""

import logging
from typing import Any

import kopf

from sluice.controller import admission as decisions
from sluice.controller import metrics, watches
from sluice.controller.core import Controller
from sluice.controller.feature import Admission
from sluice.kube.api import ApiError
from sluice.kube.client import in_cluster
from sluice.resources.base import GROUP, VERSION
from sluice.resources.crds import kinds

log = logging.getLogger(__name__)
_SHOWN_ERRORS = 100


class _NoDiffs(kopf.DiffBaseStorage):
    """On each event kopf copies the whole object to look for changes, though only change handlers would use them."""

    def build(self, **_: Any) -> Any:
        return None

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        """kopf requires this method, and calls it only after a change handler."""
        raise AssertionError("Sluice has no change handlers")


def configure(controller: Controller) -> tuple[kopf.OperatorRegistry, kopf.OperatorSettings]:
    registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    # Watching CRDs and namespaces would take rights that nothing else needs.
    settings.scanning.disabled = True
    settings.watching.server_timeout = 600
    settings.watching.client_timeout = 660
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 500
    settings.queueing.idle_timeout = 1
    settings.networking.error_backoffs = [0.5, *[1] * 10, *[2] * 600]

    @kopf.on.login(registry=registry)
    def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        return (kopf.login_with_service_account if in_cluster() else kopf.login_via_client)(**arguments)

    watches.register(controller, registry, settings)
    _admission(controller, registry)
    return registry, settings


def _admission(controller: Controller, registry: kopf.OperatorRegistry) -> None:
    @kopf.on.mutate(GROUP, VERSION, "workflowproposals", id="stamp", registry=registry)
    @kopf.on.mutate(GROUP, VERSION, "workflowinstances", id="stamp", registry=registry)
    async def stamp(*, body: Any, userinfo: Any, patch: kopf.Patch, old: Any = None, **_: Any) -> None:
        for key, value in decisions.stamps(controller, dict(body), old and dict(old), userinfo).items():
            patch.metadata.annotations[key] = value
        if old is None and decisions.needs_no_field_owners(body):
            patch.metadata["managedFields"] = None

    async def check(*, body: Any, userinfo: Any, dryrun: bool, warnings: list[str], old: Any = None, **_: Any) -> None:
        own = userinfo.get("username") == controller.username
        admission = Admission(body["kind"], dict(body), old and dict(old), userinfo, own, dryrun)
        result = "error"
        try:
            with metrics.ADMISSION_DURATION.labels(admission.kind).time():
                await decisions.review(controller, admission)
            result = "refused" if admission.errors else "allowed"
        except ApiError as error:
            raise kopf.AdmissionError(f"Sluice could not check this; try again: {error}", code=503) from None
        except Exception:
            log.exception("Admission failed")
            raise kopf.AdmissionError("Sluice met an internal error while checking this; see its log") from None
        finally:
            metrics.ADMISSIONS.labels(admission.kind, result).inc()
        # A warning travels in a header.
        warnings += [" ".join(warning.split()) for warning in admission.warnings[:20]]
        if errors := admission.errors:
            more = [f"and {len(errors) - _SHOWN_ERRORS} more"] if len(errors) > _SHOWN_ERRORS else []
            raise kopf.AdmissionError("\n" + "\n".join([*errors[:_SHOWN_ERRORS], *more]), code=400)

    for kind in kinds().values():
        kopf.on.validate(GROUP, VERSION, kind.plural, id="check", registry=registry)(check)
