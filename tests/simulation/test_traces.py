"""Whatever happens to the operator, a run's spans belong to one trace, and none is reported twice."""

from types import SimpleNamespace

from e2e.otlp import paths
from sluice.controller.commits import Commits
from sluice.engine import spans
from sluice.telemetry import sdk, tracing
from tests.simulation import replay

SCENARIO = "triggerfish-child"


class Reporter:
    def __init__(self):
        self.spans = []

    def samples(self, *_):
        return True

    def report(self, name, kind, own, parent, *_):
        self.spans.append(SimpleNamespace(name=name, trace=own.trace_id, id=own.span_id, parent=parent))

    def close(self):
        pass


def test_a_crash_at_any_write_loses_at_most_the_spans_of_that_write(monkeypatch):
    names, reporter, unanswered = replay.crashes(SCENARIO), Reporter(), set()
    write = Commits.write

    async def noting_write(commits, intended, *rest):
        ended = spans.take_ended(intended.state.copy())
        unanswered.update(span.id for span in ended)
        written = await write(commits, intended, *rest)
        unanswered.difference_update(span.id for span in ended)
        return written

    monkeypatch.setattr(tracing, "is_configured", lambda: True)
    monkeypatch.setattr(sdk, "Reporter", lambda _: reporter)
    monkeypatch.setattr(Commits, "write", noting_write)
    replay.simulate(SCENARIO)
    whole = len(paths(reporter.spans))
    for name in names:
        reporter.spans.clear()
        unanswered.clear()
        assert not replay.simulate(name).judge.faults, name
        ids = {span.id for span in reporter.spans}
        assert len(ids) == len(reporter.spans) and len({span.trace for span in reporter.spans}) == 1, name
        assert {span.parent for span in reporter.spans} <= {"", *ids, *unanswered}, name
        assert len({*ids, *unanswered}) >= whole, name
