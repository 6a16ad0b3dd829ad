"""Whether a rank's other threads can still go on. In doubt they can: a deadlock needs proof."""

import sys
import threading
from collections.abc import Collection
from types import FrameType

Position = tuple[int, int, int]  # thread, frame, instruction


def parked_positions(in_requests: Collection[int]) -> set[Position] | None:
    """Where the threads outside `in_requests` sleep, or None if any may wake of its own accord."""
    threads = {thread.ident: thread for thread in threading.enumerate()}
    positions = set()
    for ident, frame in sys._current_frames().items():
        if ident in in_requests or _only_draws_progress_bars(threads.get(ident)):
            continue
        if not _is_parked(frame):
            return None
        positions.add((ident, id(frame), frame.f_lasti))
    return positions


def _only_draws_progress_bars(thread: threading.Thread | None) -> bool:
    return type(thread).__module__ == "tqdm._monitor"


def _is_parked(frame: FrameType) -> bool:
    """Whether only another thread of this process can wake it."""
    place = (frame.f_globals.get("__name__"), frame.f_code.co_name)
    if place == ("threading", "_wait_for_tstate_lock") and frame.f_back is not None:
        return _is_parked(frame.f_back)
    if place == ("threading", "join"):
        names = frame.f_locals
        return names["timeout"] is None and names["self"].ident in sys._current_frames()
    if place == ("threading", "wait"):  # of a Condition, and so of an Event, Queue or Future
        names = frame.f_locals
        waiters = getattr(names["self"], "_waiters", ())
        return names.get("timeout") is None and names.get("waiter") in waiters
    if place == ("concurrent.futures.thread", "_worker"):
        names = frame.f_locals
        return "work_item" not in names and names["work_queue"].empty()
    return False


def join_all() -> None:
    """Waits for the threads that Python would wait for at exit."""
    if executors := sys.modules.get("concurrent.futures.thread"):
        executors._python_exit()
    own = threading.current_thread()
    while others := [t for t in threading.enumerate() if t is not own and not t.daemon]:
        others[0].join()
