"""What a job request becomes: a pod, a subprocess, or a container engine's command line."""

import asyncio
import base64
import json
import sys

import pytest
from msgspec.structs import replace

from sluice.capabilities.jobs import manifests
from sluice.capabilities.jobs.defaults import PodDefaults
from sluice.capabilities.jobs.subprocesses import SubprocessExecutor
from sluice.dialects.definitions import check_definition
from sluice.runtime.executor import InstanceContext, RunningCall
from tests.support import Drive, errors_of, run_locally

DEFAULTS = PodDefaults(images={"sh": "default"})
AWKWARD = "$(HOME) $$ '\" s3cret\nü"


def cncf(run, job=None):
    task = {"run": run} | ({"metadata": {"sluice": {"job": job}}} if job else {})
    return json.dumps(
        {"document": {"dsl": "1.0.3", "namespace": "t", "name": "t", "version": "1.0.0"}, "do": [{"go": task}]}
    )


def define(run, job=None, task_job=None):
    verdict = check_definition({"source": cncf(run, task_job), **({"job": job} if job else {})})
    assert verdict.definition, verdict.lines(warnings=False)
    return verdict.definition


def planned(run, job=None, task_job=None):
    drive = Drive((definition := define(run, job, task_job)).program, {"v": AWKWARD})
    return InstanceContext(drive.state.identity, definition), drive.call()


def pod(*arguments):
    return manifests.job(*planned(*arguments), DEFAULTS)["spec"]["template"]["spec"]


def test_a_bare_containers_values_are_only_in_its_secret():
    run = {"container": {"image": "i", "arguments": ["${ .v }"], "environment": {"V": "${ .v }"}}}
    [container] = pod(run)["containers"]
    assert "s3cret" not in json.dumps(container)
    assert (container.get("command"), container["args"]) == (None, ["$(SLUICE_ARG_0)"])
    assert container["env"][0] == {"name": "LOGNAME", "value": "sluice"}
    data = manifests.secret(*planned(run), DEFAULTS)["data"]
    assert {variable["valueFrom"]["secretKeyRef"]["key"] for variable in container["env"][1:]} == data.keys()
    assert {base64.b64decode(data[key]).decode() for key in ("V", "SLUICE_ARG_0")} == {AWKWARD}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"stdin": "x"}, "stdin needs container.command"),
        ({"volumes": {"/var/backup": "/backup"}}, "neither the name of a volume"),
        ({"volumes": {"data": "${ .v }"}}, "must be a path"),
        ({"ports": {"80": "${ 99999 }"}}, "container.ports.80"),
        ({"environment": {"V": "x" * 100_000}}, "V is over 96 KiB"),
    ],
)
def test_what_a_pod_cannot_do_is_refused_by_name(fields, reason):
    with pytest.raises(ValueError, match=reason):
        pod({"container": {"image": "i", **fields}})


def test_ports_and_volumes_of_a_container():
    job = {
        "volumeClaimTemplates": [{"metadata": {"name": name}, "spec": {}} for name in ("work", "unused")],
        "volumeMounts": [{"name": "work", "mountPath": "/var/backup"}],
    }
    run = {"container": {"image": "i", "ports": {"8080": 80, "dns": "53/udp"}, "volumes": {"/var/backup": "/b:ro"}}}
    spec, [claim] = pod(run, job), manifests.claims(*planned(run, job), DEFAULTS)
    assert spec["volumes"] == [{"name": "work", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}}]
    assert spec["containers"][0]["volumeMounts"][1] == {"name": "work", "mountPath": "/b", "readOnly": True}
    assert spec["containers"][0]["ports"] == [
        {"containerPort": 80, "protocol": "TCP", "hostPort": 8080},
        {"containerPort": 53, "protocol": "UDP", "name": "dns"},
    ]


def test_a_pod_is_restricted_and_has_no_token_unless_the_settings_say_otherwise():
    shell = {"shell": {"command": "id"}}
    plain, root = pod(shell), pod(shell, {"securityContext": {"runAsUser": 0}}, {"serviceAccountName": "a"})
    assert [spec["securityContext"]["runAsNonRoot"] for spec in (plain, root)] == [True, False]
    assert [spec["automountServiceAccountToken"] for spec in (plain, root)] == [False, True]


def test_all_that_the_settings_name_reaches_the_programs_needs():
    job = {
        "imagePullSecrets": [{"name": "pull"}],
        "envFrom": [{"secretRef": {"name": "all"}}, {"configMapRef": {"name": "no"}}],
        "volumes": [
            {"name": "a", "secret": {"secretName": "mounted"}},
            {"name": "b", "projected": {"sources": [{"secret": {"name": "projected"}}]}},
        ],
    }
    task = {
        "serviceAccountName": "runner",
        "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "one", "key": "k"}}}],
        "volumes": [{"name": "c", "persistentVolumeClaim": {"claimName": "data"}}],
    }
    needs = define({"shell": {"command": "id"}}, job, task).program.needs
    assert needs.pod_secrets == {"pull", "all", "mounted", "projected", "one"}
    assert not needs.secrets


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({"toleration": []}, 'did you mean "tolerations"'),
        ({"volumeMounts": [{"name": "a"}]}, 'needs "mountPath"'),
        ({"volumes": [{"name": "sluice-files"}]}, "reserved"),
        ({"labels": {"sluice.dev/task": "x"}}, "reserved"),
    ],
)
def test_bad_settings(job, reason):
    assert reason in errors_of(cncf({"shell": {"command": "id"}}, job))[0]


@pytest.mark.parametrize(
    ("wanted", "code", "output"),
    [
        ("stdout", 0, AWKWARD),
        ("stderr", 0, AWKWARD),
        ("none", 0, None),
        ("code", 3, 3),
        ("all", 3, {"code": 3, "stdout": AWKWARD, "stderr": AWKWARD}),
    ],
)
def test_stdin_arguments_and_return(wanted, code, output):
    shell = {"command": f'cat; printf %s "$1" >&2; exit {code}', "stdin": "${ .v }", "arguments": ["${ .v }"]}
    record = run_locally(cncf({"shell": shell, "return": wanted}), input={"v": AWKWARD})
    assert (record["status"], record["output"]) == ("completed", output)


def test_a_local_run_outlasts_a_process_that_no_task_awaited(tmp_path):
    record = run_locally(cncf({"shell": {"command": f"sleep 0.2; touch {tmp_path}/done; exit 1"}, "await": False}))
    assert record["status"] == "completed"
    assert (tmp_path / "done").exists()


def test_the_jobs_variables_apply_locally():
    env = [{"name": "A", "value": "a"}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "db", "key": "k"}}}]
    assert (
        run_locally(cncf({"shell": {"command": "echo $A$B"}}, {"env": env}), secrets={"db": {"k": "b"}})["output"]
        == "ab"
    )


def test_a_queues_job_may_print_any_amount_before_its_result():
    context, call = planned({"shell": {"command": "yes chatter | head -n 200000; echo result"}})
    running = RunningCall(context, replace(call, request=call.request | {"job": {"stdout": "last-line"}}), False, print)
    assert asyncio.run(SubprocessExecutor().run(running)).result == "result"


def test_a_local_container_needs_an_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    container = {"image": "alpine", "arguments": ["${ .v }"], "environment": {"V": "s3cret"}, "ports": {"8080": 80}}
    assert "needs docker or podman to run alpine" in run_locally(cncf({"container": container}))["error"]

    # A stand-in that prints its arguments.
    (tmp_path / "podman").write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))")
    (tmp_path / "podman").chmod(0o755)
    words = run_locally(cncf({"container": container}), input={"v": "a b"})["output"]
    assert (words[0], words[-3:]) == ("run", ["--", "alpine", "a b"])
    assert {"--rm", "--publish=127.0.0.1:8080:80/tcp"} <= set(words)
    assert "s3cret" not in str(words)
