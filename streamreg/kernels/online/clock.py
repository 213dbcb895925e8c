"""A clock that follows records' timestamps, and that no single one of them can mislead."""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel, helper

(
    LATEST,  # The latest timestamp that has been believed.
    DOUBTED,  # One that is far ahead of it, until the next bears it out or not.
    SHIFT,  # Added to a timestamp, so that the clock goes on when the timestamps start over.
    MEAN_STEP,
    STEPS,
    AGREEING,  # The timestamps that have been near the clock.
    BEHIND,  # The latest ones in a row that have been far behind it.
    FIELDS,
) = range(8)

_STEPS_IN_A_JUMP, _STEPS_IN_THE_MEAN = 20.0, 64.0
_JUMPS_BEHIND, _MOST_BEHIND = 8.0, 1000.0


@borrowing_kernel
def tell_times(stamps: Array, clock: Array, least_jump: float, times: Array) -> None:
    """The time at each timestamp, which never goes back. It is NaN while one is in doubt."""
    for i in range(len(stamps)):
        if not np.isnan(stamps[i]):
            _follow(clock, stamps[i], least_jump)
        times[i] = clock[LATEST] + clock[SHIFT] if np.isnan(clock[DOUBTED]) else np.nan


@helper
def _follow(clock: Array, stamp: float, least_jump: float) -> None:
    doubted, clock[DOUBTED] = clock[DOUBTED], np.nan
    if np.isnan(clock[LATEST]):
        clock[LATEST] = stamp
    if stamp - clock[LATEST] > _jump(clock, least_jump) and not np.isnan(doubted):
        _advance(clock, min(stamp, doubted), least_jump)

    step, jump = stamp - clock[LATEST], _jump(clock, least_jump)
    if step > jump:
        clock[DOUBTED] = stamp
    elif step > 0:
        _advance(clock, stamp, least_jump)

    if step >= -_JUMPS_BEHIND * jump:
        clock[AGREEING], clock[BEHIND] = clock[AGREEING] + 1, 0
    elif clock[BEHIND] < min(clock[AGREEING], _MOST_BEHIND):
        clock[BEHIND] += 1
    else:  # These outnumber those that set the clock, so it was set wrong.
        clock[LATEST], clock[SHIFT] = stamp, clock[SHIFT] - step
        clock[AGREEING], clock[BEHIND] = clock[BEHIND] + 1, 0


@helper
def _jump(clock: Array, least_jump: float) -> float:
    """The longest step that a single timestamp may make."""
    return float(max(least_jump, _STEPS_IN_A_JUMP * clock[MEAN_STEP]))


@helper
def _advance(clock: Array, stamp: float, least_jump: float) -> None:
    step = min(stamp - clock[LATEST], _jump(clock, least_jump))
    clock[LATEST], clock[STEPS] = stamp, min(clock[STEPS] + 1, _STEPS_IN_THE_MEAN)
    clock[MEAN_STEP] += (step - clock[MEAN_STEP]) / clock[STEPS]
