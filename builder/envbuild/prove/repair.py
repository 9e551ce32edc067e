"""Choosing among the moves: one is kept only if the whole proof is better for it."""

from envbuild.prove.lab import Lab, Tried
from envbuild.prove.moves import Moves
from envbuild.prove.proof import Failure

MAX_MOVES_FOR_ONE = 6
"""How many packages may move, one because of another, to mend one import."""
MAX_TRIALS_FOR_ONE = 60


def repair(lab: Lab, start: Tried) -> Tried:
    """Mends what can be mended. Packages come first in a proof, and the user's own code last."""
    state = start
    hopeless: set[str] = set()
    while failure := next((each for each in state.proof.failures if each.message not in hopeless), None):
        mended = _mend(lab, state, failure, MAX_MOVES_FOR_ONE, lab.trials + MAX_TRIALS_FOR_ONE)
        if mended is None:
            hopeless.add(failure.message)
        state = mended or state
    return state


def _mend(lab: Lab, start: Tried, failure: Failure, moves: int, last_trial: int) -> Tried | None:
    """A state in which the failure's subject imports, and so does all that did in `start`."""
    if failure.machine_lacks or not moves:
        return None
    lab.session.progress.note(f"Looking for a repair: {failure.cause}")
    excused = start.proof.failing - {failure.subject}
    for lock in Moves(lab, start, failure):
        state: Tried | None = lab.prove(lock)
        while state and (further := [each for each in state.proof.failures if each.subject not in excused]):
            state = _mend(lab, state, further[0], moves - 1, last_trial)
        if state or lab.trials > last_trial:
            return state
    return None
