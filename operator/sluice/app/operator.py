"""What the operator is made of. Each hook is called on the capabilities in this order."""

from sluice.app import wiring
from sluice.controller.core import Controller
from sluice.controller.environment import Environment
from sluice.controller.settings import Settings
from sluice.kube.api import Api

CAPABILITIES = [
    # First, since it gives the others `core.store`.
    wiring.add_store,
    # Before those that add routes to it.
    wiring.add_gateway,
    wiring.add_shared_executors,
    wiring.add_children,
    wiring.add_secrets,
    wiring.add_documents,
    wiring.add_connectors,
    wiring.add_events,
    # What a cancelled run created is deleted before a retry resumes that run.
    wiring.add_kubernetes,
    # An exit handler that is owed is started before a fix or a retry changes the instance that it is for.
    wiring.add_exit_handlers,
    wiring.add_healing,
    wiring.add_retries,
    wiring.add_rounds,
    # After those that move a run to another revision, since it begins the record of the state that will be advanced.
    wiring.add_archive,
    wiring.add_jobs,
    # After jobs, whose executor serves the queues that have no broker.
    wiring.add_queues,
    # After queues, whose concurrency keys it grants, and after those that move a run to another revision.
    wiring.add_limits,
    # After children, jobs and queues, whose executors it wraps.
    wiring.add_artifacts,
    # After all that add or wrap executors, since it wraps them all.
    wiring.add_caching,
    # After events, which start runs too.
    wiring.add_schedules,
    wiring.add_metrics,
    wiring.add_tracing,
    wiring.add_retention,
    # Last, so that the API server is asked for a user's rights only once every other check has passed.
    wiring.add_access,
]


def build_operator(api: Api, settings: Settings, environment: Environment | None = None) -> Controller:
    core = Controller(api, settings, environment)
    for add in CAPABILITIES:
        add(core)
    return core
