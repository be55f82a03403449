import pytest

from sluice.capabilities.jobs.kubelet_logs import KubeletLogs
from sluice.capabilities.jobs.manifests import CONTAINER
from sluice.kube.api import Api

START = "2026-01-01T00:00:00Z"
RUNNING = {"running": {"startedAt": START}}


class Kubelet(Api):
    def __init__(self, first_line_at):
        self.first_line_at = first_line_at

    async def request(self, method, path, body=None, query=None, headers=None):
        if "timestamps" in query:
            return f"{self.first_line_at} newest".encode()
        return b"earlier\n" if "previous" in query else b"newest\n"


@pytest.mark.parametrize(
    ("phase", "state", "restarts", "first_line_at", "text", "gap"),
    [
        ("Succeeded", RUNNING, 0, START, b"newest\n", ""),
        ("Running", RUNNING, 0, START, b"newest\n", "its end may be missing"),
        ("Succeeded", RUNNING, 0, "2026-01-01T01:00:00Z", b"newest\n", "beginning may be missing"),
        ("Succeeded", RUNNING, 1, START, b"earlier\nnewest\n", ""),
        ("Succeeded", RUNNING, 2, START, b"earlier\nnewest\n", "restarted"),
        ("Pending", {"waiting": {}}, 1, START, b"newest\n", "restarted"),
    ],
)
async def test_a_sidecars_log_has_what_the_kubelet_has_and_says_what_it_lacks(
    phase, state, restarts, first_line_at, text, gap
):
    sidecar = {"name": "db", "state": state, "restartCount": restarts}
    pod = {"metadata": {"namespace": "n", "name": "p"}, "status": {"phase": phase, "initContainerStatuses": [sidecar]}}
    found = await KubeletLogs(api=Kubelet(first_line_at), clock=None).read(pod, "db")
    assert (found.data, gap in found.gap, bool(found.gap)) == (text, True, bool(gap))


@pytest.mark.parametrize(
    ("phase", "first_line_at", "gap"),
    [
        ("Succeeded", START, ""),
        ("Running", START, "its end may be missing"),
        ("Succeeded", "2026-01-01T01:00:00Z", "beginning may be missing"),
    ],
)
async def test_a_bare_containers_log_says_what_it_lacks(phase, first_line_at, gap):
    state = RUNNING if phase == "Running" else {"terminated": {"startedAt": START, "exitCode": 0}}
    status = {"phase": phase, "containerStatuses": [{"name": CONTAINER, "state": state}]}
    pod = {"metadata": {"namespace": "n", "name": "p"}, "status": status}
    found = await KubeletLogs(api=Kubelet(first_line_at), clock=None).read(pod, CONTAINER)
    assert (found.data, gap in found.gap, bool(found.gap)) == (b"newest\n", True, bool(gap))
