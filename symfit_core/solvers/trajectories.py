"""The states of a system at any row. Kernels call this.

Steps never depend on the times that are asked for, so a state is a function of its time and inputs
alone: rows may come in any order and on any thread. Recent trajectories are kept, and so each
experiment is integrated once, however its rows and responses are spread over a pass.
"""

from __future__ import annotations

import ctypes
import math
import os
import sys
from ctypes import Structure
from functools import cache

import numpy as np
from numpy.typing import NDArray

from symfit_core.solvers.collocation import (
    POINTS,
    STEP_END,
    STEP_HEAD,
    STEP_INVERSE,
    STEP_START,
    Equations,
    Stages,
    Trajectory,
    lay_out,
    restart,
    take_step,
    work_size,
)
from symfit_core.solvers.native import (
    Doubles,
    Entry,
    Integers,
    as_address,
    as_integers,
    compiled,
    exchange,
    invoke,
    offset,
    struct,
    viewer,
)

MOST_STATES, MOST_COMPONENTS = 200, 6_000
# In place of a component: how far the integration got, and how many steps that took.
REACHED, TAKEN = -1, -2


@struct
class Store(Structure):
    """The head of one thread's memory. Work space, a hash table and the trajectories follow."""

    busy: int
    used: int
    last: int


_as_store, _as_stages, _as_trajectory = viewer(Store), viewer(Stages), viewer(Trajectory)
_STAGES, _WORK = 8, 32
_TABLE = _WORK + work_size(MOST_STATES, MOST_COMPONENTS)
_BUCKETS = 2**15
_ARENA = _TABLE + _BUCKETS
_ARENA_SIZE = 3 * 2**20
_STORE_SIZE = _ARENA + _ARENA_SIZE
_HEAD = ctypes.sizeof(Trajectory) // 8


@cache
def stores() -> NDArray[np.float64]:
    """A row for each thread, and to spare. Pages that are never used take no memory."""
    memory = np.zeros((((os.cpu_count() or 1) + 2) | 1, _STORE_SIZE))

    def reclaim() -> None:
        # A thread that was at work in a store is not in the child, and would never give it back.
        memory[memory[:, 0].view(np.int64) != 0, :_ARENA] = 0

    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reclaim)
    return memory


@compiled
def _clear(memory: Doubles) -> None:
    _as_store(memory).used = _as_store(memory).last = 0
    for i in range(_BUCKETS):
        memory[_TABLE + i] = 0.0


@compiled
def _stages(e: Equations, memory: Doubles) -> Stages:
    w = _as_stages(offset(memory, _STAGES))
    w.columns, w.weights = as_integers(offset(memory, _WORK)), offset(memory, _WORK + e.size + 2)
    lay_out(e, w)
    return w


@compiled
def _is_for(e: Equations, place: int, inputs: Doubles, stride: int) -> bool:
    if place == 0 or _as_trajectory(place).number != e.number:
        return False
    path, same = _as_trajectory(place), True
    for j in range(e.inputs):
        same &= path.uniforms[j] == inputs[j * stride]
    return same


@compiled
def _begin(e: Equations, memory: Doubles, inputs: Doubles, stride: int, whole: bool) -> int:
    """A new trajectory, with room for a few steps or with the whole store."""
    store, record = _as_store(memory), STEP_HEAD + (POINTS + 1) * e.size
    head = _HEAD + e.inputs + 1 + 4 * e.size
    if whole or store.used + head + 8 * record > _ARENA_SIZE:
        _clear(memory)
    start = offset(memory, _ARENA + store.used)
    for i in range(head):
        start[i] = 0.0
    path, w = _as_trajectory(start), _stages(e, memory)
    path.number, path.knot, path.uniforms = e.number, math.inf, offset(start, _HEAD)
    path.values = offset(path.uniforms, e.inputs + 1)
    path.slopes, path.peaks = offset(path.values, e.size), offset(path.values, 2 * e.size)
    path.naturals, path.steps = offset(path.values, 3 * e.size), offset(start, head)
    path.capacity = (_ARENA_SIZE - head) // record if whole else 8
    store.used += head + path.capacity * record
    for j in range(e.inputs):
        path.uniforms[j] = inputs[j * stride]
    invoke(e.initial, path.uniforms, w.columns, 0, 1, w.rates, w.rates, POINTS)
    for c in range(e.size):
        path.values[c] = w.rates[POINTS * c]
        path.peaks[c] = abs(path.values[c])
        path.failed |= not path.peaks[c] < math.inf
    for direction in range(e.size // e.states):
        path.naturals[direction] = w.rates[POINTS * (e.size + direction)]
    restart(e, path, w)
    return as_address(start)


@compiled
def _make_room(e: Equations, memory: Doubles, path: Trajectory) -> bool:
    """Let a full trajectory take another step. False if other trajectories are in the way."""
    store, record = _as_store(memory), STEP_HEAD + (POINTS + 1) * e.size
    free, length = offset(memory, _ARENA + store.used), path.count * record
    is_last = as_address(offset(path.steps, length)) == as_address(free)
    if is_last and store.used + record <= _ARENA_SIZE:
        store.used, path.capacity = store.used + record, path.capacity + 1
    elif store.used + 2 * length <= _ARENA_SIZE:
        for i in range(length):
            free[i] = path.steps[i]
        path.steps, path.capacity, store.used = free, 2 * path.count, store.used + 2 * length
    elif 2 * length > _ARENA_SIZE:
        # It is too long to keep. Whoever asks for an earlier time begins it again.
        for i in range(record):
            path.steps[i] = path.steps[length - record + i]
        path.count, path.cursor = 1, 0
    else:
        return False
    return True


@compiled
def _reaching(e: Equations, memory: Doubles, time: float, inputs: Doubles, stride: int) -> int:
    """The trajectory for some inputs, integrated up to a time or until it fails."""
    store, table = _as_store(memory), as_integers(offset(memory, _TABLE))
    place, bucket = store.last, e.number
    for j in range(e.inputs):
        bucket = (bucket ^ as_integers(inputs)[j * stride]) * 0x2545F4914F6CDD1D
        bucket ^= bucket >> 32
    bucket &= _BUCKETS - 1
    if not _is_for(e, place, inputs, stride):
        place = table[bucket] if _is_for(e, table[bucket], inputs, stride) else 0
    if (
        place != 0
        and _as_trajectory(place).count
        and time < _as_trajectory(place).steps[STEP_START]
    ):
        place = 0
    for attempt in range(2):
        if place == 0 or attempt:
            place = _begin(e, memory, inputs, stride, attempt > 0)
        path, w, room = _as_trajectory(place), _stages(e, memory), True
        while room and (path.time < time or path.count == 0) and not path.failed:
            room = path.count < path.capacity or _make_room(e, memory, path)
            if room:
                take_step(e, path, w)
        if room:
            break
    store.last = table[bucket] = place
    return place


@compiled
def _step_at(path: Trajectory, record: int, time: float) -> Doubles:
    """The first step that ends at or after a time."""
    step = offset(path.steps, path.cursor * record)
    if step[STEP_START] < time <= step[STEP_END]:
        return step
    low, count = 0, path.count
    while count > 1:
        half = count // 2
        low += half if path.steps[(low + half - 1) * record + STEP_END] < time else 0
        count -= half
    path.cursor = low
    return offset(path.steps, low * record)


@Entry
def look_up(
    e: Equations,
    memories: Doubles,
    memory_count: int,
    wanted: Integers,
    lanes: int,
    stride: int,
    args: Doubles,
    out: Doubles,
) -> None:
    """Some components, for each of a few rows. `wanted` holds their count, then their places.

    `args` has the elapsed times and then each input, `stride` apart, and `out` is laid out alike.
    Where the system has no solution, the components are NaN.
    """
    # Threads differ in their stacks, so each comes back to the store that it had.
    turn = (as_address(args) >> 20) % memory_count
    while exchange(as_integers(offset(memories, turn * _STORE_SIZE)), 1):
        turn = (turn + 1) % memory_count
    memory, record = offset(memories, turn * _STORE_SIZE), STEP_HEAD + (POINTS + 1) * e.size
    for lane in range(stride):
        time, inputs = args[lane], offset(args, stride + lane)
        if lane >= lanes or not 0.0 <= time < math.inf:
            for k in range(wanted[0]):
                out[k * stride + lane] = math.nan
            continue
        place = _as_store(memory).last
        if not (
            _is_for(e, place, inputs, stride)
            and _as_trajectory(place).count
            and _as_trajectory(place).steps[STEP_START] <= time <= _as_trajectory(place).time
        ):
            place = _reaching(e, memory, time, inputs, stride)
        path = _as_trajectory(place)
        if time > path.time or path.count == 0:
            for k in range(wanted[0]):
                c = wanted[k + 1]
                value = path.values[c] if c >= 0 and time == 0.0 else math.nan
                value = path.time if c == REACHED else path.taken if c == TAKEN else value
                out[k * stride + lane] = value
            continue
        step = _step_at(path, record, time)
        theta = (time - step[STEP_START]) * step[STEP_INVERSE]
        x = 2.0 * theta - 1.0
        square = x * x
        for k in range(wanted[0]):
            c = max(wanted[k + 1], 0)
            q = offset(step, STEP_HEAD + POINTS * c)
            low = q[0] + q[1] * x + square * (q[2] + q[3] * x)
            high = q[4] + q[5] * x + square * (q[6] + q[7] * x)
            value = step[STEP_HEAD + POINTS * e.size + c] + theta * (low + square * square * high)
            out[k * stride + lane] = value if wanted[k + 1] >= 0 else time
    exchange(as_integers(memory), 0)
