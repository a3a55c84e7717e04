"""Work on other threads, which Ctrl-C stops and which never outlives the call that began it.

Compiled code writes through bare pointers, so a thread that went on after its caller had left
would write to freed memory. `concurrent.futures` cannot rule that out: KeyboardInterrupt may be
raised between any two lines of its own Python, and then a task is lost or a lock stays held. The
caller's side of a `Team` uses only C locks and queues, and can be broken off at any line.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cache, partial
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, Generic, Protocol, Self, TypeVar

from symfit_core.solvers.cores import thread_count

Item = TypeVar("Item")
Done = TypeVar("Done")

# Not every way of interrupting Python wakes a thread that waits for a lock.
_SECONDS_BETWEEN_LOOKS = 0.05


class Stoppable(Protocol):
    """A C structure whose compiled loops end early, with no result, once `stopped` is set."""

    stopped: int


class _Stopped(BaseException):
    """Ends a task whose caller has left."""


class _Place(threading.local):
    # The team for which this thread is working, if any.
    team: Team | None = None


_here = _Place()


class Task(Generic[Done]):
    """A call that a team makes on another thread."""

    def __init__(self, team: Team, function: Callable[[], Done]) -> None:
        self._team, self._function = team, function
        self._error: BaseException | None = None
        self._is_wanted, self._has_ended = True, False
        self._running, self._ended = threading.Lock(), threading.Lock()
        self._ended.acquire()
        team.tasks.add(self)

    def run(self) -> None:
        """Make the call on this thread, unless it has been called off."""
        with self._running:
            _here.team = self._team
            try:
                heed()
                if self._is_wanted:
                    self._value = self._function()
            except BaseException as error:
                self._error = error
            _here.team = None
            self._has_ended = True
        self._ended.release()

    def result(self) -> Done:
        """Wait for the call's value, or raise its error."""
        while not self._has_ended:
            self._ended.acquire(timeout=_SECONDS_BETWEEN_LOOKS)
        self._team.tasks.discard(self)
        if self._error is not None:
            raise self._error
        return self._value

    def call_off(self) -> None:
        """Keep the call from beginning, or wait for its end if it has begun."""
        self._is_wanted = False
        with self._running:
            pass


class Team:
    """A context whose tasks have all ended, or will never begin, by the time that it is left."""

    def __init__(self) -> None:
        self.tasks: set[Task[Any]] = set()
        self.subjects: dict[int, Stoppable] = {}
        self.is_stopped = False

    def start(self, function: Callable[[], Done], threads: int) -> Task[Done]:
        """Hand a call to a pool of so many threads."""
        task = Task(self, function)
        _queue(os.getpid(), threads).put(task)
        return task

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.is_stopped = True
            for subject in list(self.subjects.values()):
                subject.stopped = True
            for task in list(self.tasks):
                task.call_off()
            self.tasks.clear()
        except BaseException:
            # A signal at this point must not free memory that is still in use.
            self.__exit__()
            raise


class Delegated(Generic[Done]):
    """A team's function for threads that another library runs. Other processes get it plain."""

    def __init__(self, team: Team, function: Callable[..., Done]) -> None:
        self._team, self._function = team, function

    def __call__(self, *args: Any) -> Done:
        """Run as one of the team's tasks."""
        task = Task(self._team, partial(self._function, *args))
        task.run()
        return task.result()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._function,)


@cache
def _queue(process: int, threads: int) -> SimpleQueue[Task[Any]]:
    """The tasks of a pool. A forked child has another process number, and so gets its own."""
    tasks: SimpleQueue[Task[Any]] = SimpleQueue()

    def serve() -> None:
        while True:
            tasks.get().run()

    for _ in range(threads):
        threading.Thread(target=serve, name="symfit_core", daemon=True).start()
    return tasks


def heed() -> None:
    """End the task that this thread is running, if its caller has left."""
    if (team := _here.team) is not None and team.is_stopped:
        raise _Stopped


def threads_for(asked: int | None) -> int:
    """The threads that some work may use. A task already has its share, and starts no more."""
    return thread_count(asked) if _here.team is None else 1


def in_threads(
    function: Callable[[Item], Done], items: Iterable[Item], threads: int | None
) -> Generator[Done, None, None]:
    """The results in order. Iterate over it directly, so that an exception closes it at once."""
    items = iter(items)
    first = list(islice(items, 2))
    items = chain(first, items)
    if len(first) < 2 or (count := threads_for(threads)) == 1:
        yield from map(function, items)
        return
    with Team() as team:
        pending = deque[Task[Done]]()
        for item in items:
            pending.append(team.start(partial(function, item), count))
            if len(pending) >= 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def attend(subject: Stoppable, calls: Sequence[Callable[[], object]], threads: int = 1) -> None:
    """Make long compiled calls side by side, while this thread listens for Ctrl-C.

    Python hears no signal while it is in compiled code. The subject must be the calls' own, since
    it is left stopped if they are broken off.
    """
    if (team := _here.team) is not None:
        team.subjects[id(subject)] = subject
        for call in calls:
            heed()
            call()
        del team.subjects[id(subject)]
        heed()
    elif len(calls) == 1 and threading.current_thread() is not threading.main_thread():
        calls[0]()
    else:
        with Team() as team:
            team.subjects[id(subject)] = subject
            for task in [team.start(call, threads) for call in calls]:
                task.result()
            team.subjects.clear()


def share(calls: Sequence[Callable[[], object]], threads: int) -> None:
    """Make short calls that draw on one stock of work. The first does all that others have not."""
    if len(calls) == 1:
        calls[0]()
        return
    with Team() as team:
        for call in calls[1:]:
            team.start(call, threads)
        calls[0]()
