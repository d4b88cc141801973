"""Progress bars on standard error."""

import concurrent.futures
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

type ProgressCallback = Callable[[float], None]  # takes the completed fraction


@contextlib.contextmanager
def open_progress_bar(label: str) -> Iterator[ProgressCallback]:
    """Yield the callback of a bar. The bar and its clock start at the first call, which follows compilation."""
    from tqdm import tqdm

    # tqdm's default lock is a multiprocessing semaphore, which `console` would leak when it exits with `os._exit`.
    tqdm.set_lock(threading.RLock())
    with contextlib.ExitStack() as stack:
        bar = None

        def update(fraction: float) -> None:
            nonlocal bar
            if bar is None:
                bar_format = "{desc} {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"
                interval = 0.2 if sys.stderr.isatty() else 10  # [s]
                bar = tqdm(total=1, desc=label, bar_format=bar_format, mininterval=interval, smoothing=0)
                stack.enter_context(bar)
            bar.update(fraction - bar.n)

        yield update


def run_with_progress[T](label: str, function: Callable[..., T], /, *args: Any, **options: Any) -> T:
    """Call a function on a worker thread, so that the main thread handles Ctrl-C even while XLA compiles.

    Args:
        label: The text in front of the progress bar.
        function: Its argument `progress` is the bar's callback, which raises KeyboardInterrupt after Ctrl-C.
        *args, **options: Its other arguments.

    Returns:
        What `function` returns.
    """
    executor, interrupted = concurrent.futures.ThreadPoolExecutor(1), threading.Event()
    with open_progress_bar(label) as update:

        def report_progress(fraction: float) -> None:
            if interrupted.is_set():
                raise KeyboardInterrupt
            update(fraction)

        try:
            future = executor.submit(function, *args, progress=report_progress, **options)
            while not concurrent.futures.wait([future], timeout=0.2).done:
                pass
        finally:
            interrupted.set()
            executor.shutdown(wait=False)
    return future.result()
