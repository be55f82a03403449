"""The engine's two entry points: `start` makes a run's first state, and `advance` makes each later one."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from sluice.engine import history, intake, permits, rounds, timing
from sluice.engine.boxes import Box
from sluice.engine.effects import Effect, effects_between
from sluice.engine.frames import Failure, Frame
from sluice.engine.inputs import Input
from sluice.engine.program import Done, Program, TaskError
from sluice.engine.run import Interpreter
from sluice.engine.sagas import undoing
from sluice.engine.signals import offers, targeted
from sluice.engine.state import Identity, State
from sluice.values.levels import UNMARKED, Sensitivity

# How many tasks one advance begins, unless the driver gives its own `keep_going`.
_DEFAULT_SLICE = 1000


class Advanced(NamedTuple):
    state: State
    effects: list[Effect]
    # When to call again if no input comes first. It is `now` when there is more to compute.
    wake_at: int | None


def start(
    program: Program,
    identity: Identity,
    input: Any,
    now: int,
    *,
    revision: str = "",
    sensitivity: Sensitivity = UNMARKED,
) -> State:
    data = Box(input)
    root = Frame(program.root.id, data)
    state = State(identity, now, data, root, revision)
    state.absorb(sensitivity.join(Sensitivity(holds_secret=bool(program.needs.secrets))))
    return state


def advance(
    program: Program,
    state: State,
    inputs: Sequence[Input],
    now: int,
    *,
    until: int | None = None,
    cancelling: bool = False,
    secrets: Mapping[str, Any] | None = None,
    keep_going: Callable[[], bool] | None = None,
) -> Advanced:
    """Applies the inputs and runs until every branch waits. The given state is left as it was.

    `until`, from `timing.next_turn`, leaves the state's later deadlines unjudged even if they have passed.
    `cancelling`, from the same turn, keeps any attempt from beginning.
    `keep_going` is asked before each task, so that a driver can cut a long computation into slices.
    """
    tasks_begun = count()
    run = Interpreter(
        program, state.copy(), now, secrets or {}, keep_going or (lambda: next(tasks_begun) < _DEFAULT_SLICE)
    )
    run.cancelling, run.inputs = cancelling, inputs
    if run.state.recording and not run.state.recording.full:
        run.state.recording.blocked_since = None
    run.state.scale.age()
    if until is not None:
        timing.judge_until(run, until)
    intake.apply_all(run, inputs)
    if run.offers:
        run.addressed = offers.matchers(program, state).keys()
    if run.state.root and not run.state.ending and not run.state.hold:
        _poll_root(run, run.state.root)
    targeted.reject_untaken(run)
    timing.count_slice(run, inputs)
    if until is not None:
        timing.note_cause(run, inputs)
    history.record(run.state, run.steps)
    if run.spans:
        run.spans.end_pass()
    effects = effects_between(program, state, run.state)
    if run.state.ending:
        return Advanced(run.state, effects, None)
    return Advanced(run.state, effects, now if run.yielded else run.wake_at)


def _poll_root(run: Interpreter, root: Frame) -> None:
    state = run.state
    outcome = _outcome(run, root)
    while root.undoing and undoing.poll(run, root):
        outcome = _outcome(run, root)
    if outcome is None or root.undoing:
        return
    if isinstance(outcome, Done):
        state.ending, state.ended, state.output = "completed", run.now, Box(outcome.value)
        state.root = state.saga = None
        return
    permits.release(root)
    state.ending = "cancelled" if outcome.kind == "cancelled" else "failed"
    state.ended, state.failure = run.now, outcome
    if run.program.partial_output:
        state.output = Box(run.program.partial_output(last_data(root, outcome)))


def _outcome(run: Interpreter, root: Frame) -> Done | Failure | None:
    if root.failure and root.children:
        # A cancel overrules a round's end until that has settled. After a retry, the task ends the round again.
        run.state.next_input = None
    try:
        if root.failure or run.state.next_input is None:
            return run.poll(root, {})
    except TaskError as error:
        undoing.begin(run, root)
        return error.failure
    except rounds.RoundEndedError:
        pass
    rounds.wind_down(run, root)
    return None


def last_data(root: Frame, failure: Failure) -> Any:
    """The value that was flowing where the run stopped."""
    frame = root
    while frame.children and not frame.output:
        frame = next((child for child in frame.children if child.failure == failure), frame.children[0])
    # The root holds a result when it failed in finishing, after its last task.
    if frame is root and frame.result:
        return frame.result.value
    return (frame.output or frame.carry or frame.data).value
