"""The two webhooks, as kopf handlers."""

import logging
from typing import Any

import kopf

from sluice.api.base import GROUP, VERSION
from sluice.api.crds import all_kinds
from sluice.controller import metrics
from sluice.controller.admission.inputs import input_was_mangled
from sluice.controller.admission.review import Review
from sluice.controller.admission.stamps import needs_no_field_owners, stamps
from sluice.controller.admission.turns import Turns
from sluice.controller.environment import Environment, Role
from sluice.controller.finalizer import Finalizer
from sluice.controller.hooks import Admission
from sluice.kube.api import DEFINITIONS, INSTANCES, TICKETS, ApiError
from sluice.kube.objects import annotations_of

log = logging.getLogger(__name__)
_SHOWN_ERRORS = 100


def register(
    registry: kopf.OperatorRegistry, review: Review, turns: Turns, finalizer: Finalizer, role: Role, env: Environment
) -> None:
    @kopf.on.mutate(GROUP, VERSION, "workflowproposals", id="stamp", registry=registry)
    @kopf.on.mutate(GROUP, VERSION, "workflowinstances", id="stamp", registry=registry)
    async def stamp(
        *, body: Any, userinfo: Any, dryrun: bool, patch: kopf.Patch, warnings: list[str], old: Any = None, **_: Any
    ) -> None:
        own = userinfo.get("username") == role.username
        if old and not (own or dryrun) and (warning := await turns.take(dict(body), dict(old))):
            warnings.append(warning)
        for key, value in stamps(dict(body), old and dict(old), userinfo, own=own, env=env).items():
            patch.metadata.annotations[key] = value
        if old is None and needs_no_field_owners(body):
            patch.metadata["managedFields"] = None
        is_new_instance = old is None and body["kind"] == INSTANCES.kind
        if is_new_instance and (finalizers := await finalizer.stamped_on(dict(body), own=own)):
            patch.metadata["finalizers"] = finalizers
        if old and input_was_mangled(dict(body), dict(old)):
            # A merge patch could not put a null back.
            patch.fns.append(lambda new: new["spec"].update(input=old["spec"].get("input")))
            warnings.append("spec.input cannot be changed, and was kept as it is")

    @kopf.on.mutate(GROUP, VERSION, DEFINITIONS.plural, id="stamp", registry=registry)
    @kopf.on.mutate(GROUP, VERSION, TICKETS.plural, id="stamp", registry=registry)
    async def stamp_by_hooks(*, body: Any, userinfo: Any, patch: kopf.Patch, old: Any = None, **_: Any) -> None:
        admission = Admission(body["kind"], dict(body), old and dict(old), userinfo)
        for hooks in review.checks:
            for key, value in hooks.stamps(admission).items():
                if annotations_of(admission.new).get(key) != value:
                    patch.metadata.annotations[key] = value

    async def check(*, body: Any, userinfo: Any, dryrun: bool, warnings: list[str], old: Any = None, **_: Any) -> None:
        own = userinfo.get("username") == role.username
        admission = Admission(body["kind"], dict(body), old and dict(old), userinfo, own, dryrun)
        result = "error"
        try:
            with metrics.ADMISSION_DURATION.labels(admission.kind).time():
                await review.check(admission)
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
            if admission.old:
                turns.refused(admission.new, admission.old)
            more = [f"and {len(errors) - _SHOWN_ERRORS} more"] if len(errors) > _SHOWN_ERRORS else []
            raise kopf.AdmissionError("\n" + "\n".join([*errors[:_SHOWN_ERRORS], *more]), code=400)

    for kind in all_kinds().values():
        kopf.on.validate(GROUP, VERSION, kind.plural, id="check", registry=registry)(check)
