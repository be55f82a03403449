"""How a task's process behaves. Every case runs under `sluice run` and on a cluster, and must give the same."""

import json
from dataclasses import dataclass, field
from typing import Any

CHATTER = "yes PASS-some-test-name-here | head -n 60000"


@dataclass
class Case:
    code: str
    output: Any = None
    # The end of the run's error, if it must fail.
    error: str = ""
    language: str = "sh"
    # The task's settings and the definition's.
    job: dict = field(default_factory=dict)
    defaults: dict = field(default_factory=dict)
    returns: str = ""
    dialect: str = "cncf"
    recovery: str = "IDEMPOTENT"

    def spec(self):
        run = {"script": {"language": self.language, "code": self.code}}
        task = {
            "run": run | ({"return": self.returns} if self.returns else {}),
            "metadata": {"sluice": {"job": self.job, "recovery": self.recovery}},
        }
        document = {"dsl": "1.0.3", "namespace": "t", "name": "t", "version": "1.0.0"}
        if self.dialect == "triggerfish":
            document = {"dsl": "1.0", "namespace": "t", "name": "t"}
        return {"source": json.dumps({"document": document, "do": [{"go": task}]}), "job": self.defaults}

    def check(self, record):
        if self.error:
            assert record["status"] == "failed"
            assert record["error"].endswith(self.error)
        else:
            assert record["status"] == "completed", record.get("error")
            assert record["output"] == ({"go": self.output} if self.dialect == "triggerfish" else self.output)


CASES = {
    "a-helper-does-not-hold-the-task": Case("while :; do sleep 5; done & echo checked", "checked"),
    "nor-does-one-that-ignores-term": Case("trap '' TERM; sleep 600 & echo checked", "checked", language="bash"),
    "nor-does-one-in-its-own-session": Case(
        # It dies of SIGPIPE once nobody reads.
        "setsid sh -c 'while echo >&2; do sleep 0.2; done' & echo checked",
        "checked",
    ),
    "nor-does-a-helper-hide-a-failure": Case("sleep 600 & echo no >&2; exit 3", error="exited with code 3: no"),
    "output-in-a-pipe-still-arrives": Case("exec > >(sleep 0.1; cat); echo late", "late", language="bash"),
    "a-task-can-end-its-own-group": Case("sleep 600 & trap '' TERM; kill 0; echo tidy", "tidy"),
    # The lowest bit is SIGHUP, which a local run under nohup rightly passes on as ignored.
    "no-signal-is-ignored": Case(
        "grep SigIgn /proc/self/status | tail -c 5 | sed 's,1$,0,'", "0000", job={"stdout": "text"}
    ),
    "a-child-can-be-interrupted": Case(
        "import subprocess\nchild = subprocess.Popen(['sleep', '20'])\nchild.send_signal(2)\nprint(child.wait())",
        -2,
        language="python",
    ),
    "death-by-a-signal-is-a-code": Case("echo bye >&2; kill -KILL $$", error="exited with code 137: bye"),
    "stdin-is-empty": Case("wc -c", 0),
    "the-streams-can-be-opened-by-name": Case("echo a; echo b >/dev/stdout; echo c >/dev/stderr", "a\nb"),
    "the-user-has-a-name": Case('[ "$USER" = "$(whoami)" ] && [ -n "$LOGNAME" ] && echo named', "named"),
    "any-user-has-a-name": Case(
        "import getpass; print(bool(getpass.getuser()))",
        "True",
        language="python",
        job={"securityContext": {"runAsUser": 4321}},
    ),
    "a-given-user-name-stays": Case("echo $USER", "ada", job={"env": [{"name": "USER", "value": "ada"}]}),
    "auto-parses": Case("echo '[1]'", [1], job={"stdout": "auto"}, defaults={"stdout": "log"}),
    "text-is-not-parsed": Case("echo '[1]'", "[1]", job={"stdout": "text"}),
    "text-in-triggerfish": Case("echo 1.10", "1.10", defaults={"stdout": "text"}, dialect="triggerfish"),
    "too-much-output-names-the-way-out": Case(CHATTER, error="1 MiB: if it is only a log, set job.stdout: log"),
    "a-log-has-no-limit": Case(CHATTER, None, job={"stdout": "log"}),
    "a-log-in-triggerfish": Case(CHATTER, None, job={"stdout": "log"}, dialect="triggerfish"),
    "a-log-leaves-the-code-and-stderr": Case(
        "echo out; echo err >&2; exit 2",
        {"code": 2, "stdout": None, "stderr": "err"},
        job={"stdout": "log"},
        returns="all",
    ),
}

# Stopped once it has run BEGAN, it must get as far as RELEASED. The handler's helper outlives the task's own process.
# The sleeper itself runs BEGAN: a shell that has only just forked still has the trap, and would swallow the signal.
STOPPED = """
release() {{ sleep 0.2; echo releasing the lock; echo really >&2; (sleep 0.2; echo late; {released}) & exit 0; }}
trap release TERM
({began}; exec sleep 600) &
wait
"""
