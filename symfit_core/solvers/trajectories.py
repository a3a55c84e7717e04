"""The states of a system at any row. Kernels call this.

Steps never depend on the times that are asked for, so a state is a function of its time and inputs
alone: rows may come in any order and on any thread. Recent trajectories are kept, and so each
experiment is integrated once, however its rows and responses are spread over a pass.
"""

from __future__ import annotations

import math
import os
import sys
from ctypes import Structure
from functools import cache

import numpy as np

from symfit_core.solvers.collocation import restart, take_step
from symfit_core.solvers.layouts import Layout, laid_out, room, words_in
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
    viewer,
)
from symfit_core.solvers.radau import (
    POINTS,
    STAGES_LAYOUT,
    STEP_END,
    STEP_INVERSE,
    STEP_START,
    TRAJECTORY_LAYOUT,
    Equations,
    Stages,
    Trajectory,
    coefficients_of,
    record_length,
    starts_of,
)
from symfit_core.support.data import Array

MOST_STATES = 200
MOST_COMPONENTS = 6_000
# In place of a component: how far the integration got, and how many steps that took.
REACHED = -1
TAKEN = -2

_BUCKETS = 2**15
_ARENA_SIZE = 3 * 2**20
# A new trajectory has room for so many steps.
_FIRST_STEPS = 8
# An odd multiplier that spreads the bits of the inputs over the hash.
_MIXER = 0x2545F4914F6CDD1D
# The stacks of two threads differ above this bit of an address.
_STACK_BITS = 20


@laid_out
class Store(Structure):
    """One thread's memory. Its arrays follow it."""

    # The lock. It comes first, so that its address is the store's.
    busy: int
    # How much of the arena is taken, and the address of the trajectory that was last used.
    used: int
    last: int

    # A `Stages`, and then its arrays.
    stages: Doubles = room(lambda: words_in(Stages))
    work: Doubles = room(lambda: STAGES_LAYOUT.length(states=MOST_STATES, size=MOST_COMPONENTS))
    # The addresses of trajectories, by the hash of their inputs.
    table: Integers = room(lambda: _BUCKETS)
    # Each `Trajectory` is followed by its arrays, and at first by its steps.
    arena: Doubles = room(lambda: _ARENA_SIZE)


_STORE_LAYOUT = Layout(Store, Equations)
_STORE_HEAD = words_in(Store)
_STORE_SIZE = _STORE_HEAD + _STORE_LAYOUT.length()
_TRAJECTORY_HEAD = words_in(Trajectory)
_lay_out_store = _STORE_LAYOUT.assigner()
_lay_out_stages = STAGES_LAYOUT.assigner()
_lay_out_trajectory = TRAJECTORY_LAYOUT.assigner()
_trajectory_length = TRAJECTORY_LAYOUT.measurer()
_as_store = viewer(Store)
_as_stages = viewer(Stages)
_as_trajectory = viewer(Trajectory)


@cache
def stores() -> Array:
    """A `Store` in each row: one for each core, and to spare. Unused pages take no memory."""
    # An odd number of them spreads the threads' stacks best.
    memory = np.zeros((((os.cpu_count() or 1) + 2) | 1, _STORE_SIZE))

    def reclaim() -> None:
        # A thread that was at work in a store is not in the child, and would never give it back.
        for row in memory:
            if Store.from_buffer(row.data).busy:
                row[:-_ARENA_SIZE] = 0

    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reclaim)
    return memory


@compiled
def _stages(e: Equations, store: Store) -> Stages:
    """The store's work space, laid out for these equations."""
    w = _as_stages(store.stages)
    _lay_out_stages(w, store.work, e)
    for i in range(e.size + 1):
        w.columns[i] = as_address(offset(w.points, POINTS * i))
    return w


@compiled
def _is_for(e: Equations, place: int, inputs: Doubles, stride: int) -> bool:
    """Whether an address, which may be 0, is that of the trajectory for some inputs."""
    if place == 0 or _as_trajectory(place).number != e.number:
        return False
    uniforms = _as_trajectory(place).uniforms
    same = True
    for j in range(e.inputs):
        same &= uniforms[j] == inputs[j * stride]
    return same


@compiled
def _begin(e: Equations, store: Store, inputs: Doubles, stride: int, whole: bool) -> int:
    """The address of a new trajectory, with room for a few steps or with the whole arena."""
    record = record_length(e)
    head = _TRAJECTORY_HEAD + _trajectory_length(e)
    if whole or store.used + head + _FIRST_STEPS * record > _ARENA_SIZE:
        store.used = store.last = 0
        table = store.table
        for i in range(_BUCKETS):
            table[i] = 0
    start = offset(store.arena, store.used)
    for i in range(head):
        start[i] = 0.0
    path = _as_trajectory(start)
    path.number = e.number
    path.knot = math.inf
    path.steps = _lay_out_trajectory(path, offset(start, _TRAJECTORY_HEAD), e)
    path.capacity = (_ARENA_SIZE - head) // record if whole else _FIRST_STEPS
    store.used += head + path.capacity * record

    w = _stages(e, store)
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
def _make_room(e: Equations, store: Store, path: Trajectory) -> bool:
    """Let a full trajectory take another step. False if other trajectories are in the way."""
    record = record_length(e)
    length = path.count * record
    free = offset(store.arena, store.used)
    is_last = as_address(offset(path.steps, length)) == as_address(free)
    if is_last and store.used + record <= _ARENA_SIZE:
        store.used += record
        path.capacity += 1
    elif store.used + 2 * length <= _ARENA_SIZE:
        for i in range(length):
            free[i] = path.steps[i]
        path.steps = free
        path.capacity = 2 * path.count
        store.used += 2 * length
    elif 2 * length > _ARENA_SIZE:
        # It is too long to keep. Whoever asks for an earlier time begins it again.
        for i in range(record):
            path.steps[i] = path.steps[length - record + i]
        path.count = 1
        path.cursor = 0
    else:
        return False
    return True


@compiled
def _reaching(e: Equations, store: Store, time: float, inputs: Doubles, stride: int) -> int:
    """The address of the trajectory for some inputs, integrated up to a time or until it fails."""
    bucket = e.number
    for j in range(e.inputs):
        bucket = (bucket ^ as_integers(inputs)[j * stride]) * _MIXER
        bucket ^= bucket >> 32
    bucket &= _BUCKETS - 1
    place = store.last
    if not _is_for(e, place, inputs, stride):
        place = store.table[bucket] if _is_for(e, store.table[bucket], inputs, stride) else 0
    path = _as_trajectory(place)
    if place != 0 and path.count and time < path.steps[STEP_START]:
        place = 0
    # If other trajectories are in the way, the second attempt has the whole arena.
    for attempt in range(2):
        if place == 0 or attempt:
            place = _begin(e, store, inputs, stride, attempt > 0)
        path = _as_trajectory(place)
        w = _stages(e, store)
        has_room = True
        while has_room and (path.time < time or path.count == 0) and not path.failed:
            has_room = path.count < path.capacity or _make_room(e, store, path)
            if has_room:
                take_step(e, path, w)
        if has_room:
            break
    store.last = store.table[bucket] = place
    return place


@compiled
def _step_at(path: Trajectory, record: int, time: float) -> Doubles:
    """The record of the first step that ends at or after a time."""
    step = offset(path.steps, path.cursor * record)
    if step[STEP_START] < time <= step[STEP_END]:
        return step
    low = 0
    count = path.count
    while count > 1:
        half = count // 2
        low += half if path.steps[(low + half - 1) * record + STEP_END] < time else 0
        count -= half
    path.cursor = low
    return offset(path.steps, low * record)


@compiled
def _interpolate(
    e: Equations, path: Trajectory, time: float, wanted: Integers, out: Doubles, stride: int
) -> None:
    """Give the wanted components at a time that the trajectory has reached."""
    step = _step_at(path, record_length(e), time)
    theta = (time - step[STEP_START]) * step[STEP_INVERSE]
    x = 2.0 * theta - 1.0
    square = x * x
    for k in range(wanted[0]):
        c = max(wanted[k + 1], 0)
        q = coefficients_of(step, c)
        low = q[0] + q[1] * x + square * (q[2] + q[3] * x)
        high = q[4] + q[5] * x + square * (q[6] + q[7] * x)
        value = starts_of(e, step)[c] + theta * (low + square * square * high)
        out[k * stride] = value if wanted[k + 1] >= 0 else time


@compiled
def _unreached(path: Trajectory, time: float, c: int) -> float:
    """What stands for a component at a time before which the integration has failed."""
    if c == REACHED:
        return path.time
    if c == TAKEN:
        return float(path.taken)
    return path.values[c] if time == 0.0 else math.nan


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
    Where the system has no solution, the components are NaN. `memories` is `stores()`.
    """
    # Threads differ in their stacks, so each comes back to the store that it had.
    turn = (as_address(args) >> _STACK_BITS) % memory_count
    while exchange(as_integers(offset(memories, turn * _STORE_SIZE)), 1):
        turn = (turn + 1) % memory_count
    memory = offset(memories, turn * _STORE_SIZE)
    store = _as_store(memory)
    _lay_out_store(store, offset(memory, _STORE_HEAD), e)
    for lane in range(stride):
        time = args[lane]
        if lane >= lanes or not 0.0 <= time < math.inf:
            for k in range(wanted[0]):
                out[k * stride + lane] = math.nan
            continue
        inputs = offset(args, stride + lane)
        path = _as_trajectory(store.last)
        if not (
            _is_for(e, store.last, inputs, stride)
            and path.count
            and path.steps[STEP_START] <= time <= path.time
        ):
            path = _as_trajectory(_reaching(e, store, time, inputs, stride))
        if time > path.time or path.count == 0:
            for k in range(wanted[0]):
                out[k * stride + lane] = _unreached(path, time, wanted[k + 1])
        else:
            _interpolate(e, path, time, wanted, offset(out, lane), stride)
    exchange(as_integers(memory), 0)
