"""Spread calls of the kernels, which release the GIL, over threads."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Job = TypeVar("Job")
Result = TypeVar("Result")

_POOL_NAME = "lightning_coral"


def thread_map(function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Map over as many threads as torch may use, which is one inside a `DataLoader` worker.

    The pool ends with the call. One that outlived it, like numba's own, would be broken in a forked child.
    A call from inside a job stays on that job's thread, since the cores are taken.
    """
    workers = min(torch.get_num_threads(), len(jobs))
    if workers <= 1 or threading.current_thread().name.startswith(_POOL_NAME):
        return [function(job) for job in jobs]
    with ThreadPoolExecutor(workers, _POOL_NAME) as pool:
        return list(pool.map(function, jobs))


def chunks(length: int, size: int) -> list[slice]:
    """Cut a range into jobs. The cuts ignore the number of threads, so that results do too."""
    return [slice(start, start + size) for start in range(0, length, size)]
