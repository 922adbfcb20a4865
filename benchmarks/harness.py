"""Timing, memory measurement, process isolation and table output for the benchmarks."""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import time
import warnings

import threadpoolctl

MEBIBYTE = 1 << 20
ADDRESS_SPACE_LIMIT = 10 << 30  # bytes, for each child process
REQUIRED_ITEM_TIMEOUT = 300  # seconds
MAX_ERROR_LENGTH = 100
PRELOADED_MODULES = ["shap", "shapiq", "woodelf", "xgboost", "lightgbm", "catboost", "sklearn.ensemble"]


def create_parser(description, parts):
    """Return an argument parser whose `--parts` option selects among the names in `parts`, by default all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    return parser


def limit_threads(thread_count):
    """Limit every library to `thread_count` threads, in this process and in those that it starts later."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[name] = str(thread_count)
    threadpoolctl.threadpool_limits(thread_count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(thread_count)
    # shap runs CatBoost on every core, regardless of these settings.
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[-thread_count:])


def time_call(function, *arguments, **options):
    """Call `function` once, and return its result and the elapsed seconds."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def measure_median_time(function, min_total_seconds=0.2):
    """Return the median seconds of `function()`, which is repeated until the calls total `min_total_seconds`."""
    durations = []
    while sum(durations) < min_total_seconds:
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def measure_interleaved(functions, min_total_seconds=0.2):
    """Return each function's minimum seconds over three interleaved rounds, which offsets drift in CPU speed.

    A round measures each function twice in succession. The first measurement can include requesting memory from the
    operating system, depending on what ran before it.
    """
    durations = [[] for _ in functions]
    for _ in range(3):
        for function, function_durations in zip(functions, durations):
            for _ in range(2):
                function_durations.append(measure_median_time(function, min_total_seconds / 2))
    return [min(function_durations) for function_durations in durations]


def get_peak_memory():
    """Return the peak resident memory of this process, in bytes."""
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _send_items(connection, generator_function, arguments):
    """Send the generator's items to the parent process. An error is sent as a string."""
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_LIMIT, ADDRESS_SPACE_LIMIT))
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    try:
        for item in generator_function(*arguments):
            connection.send(item)
    except Exception as error:
        connection.send(f"{type(error).__name__}: {str(error)[:MAX_ERROR_LENGTH]}")


def run_isolated(generator_function, *arguments, timeout):
    """Run a generator in a child process, and return its items and a failure message, which is None on success.

    The child is killed if an item takes more than `timeout` seconds. A peer that hangs or exhausts its memory therefore
    loses one measurement, and the benchmark continues.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_send_items, args=(sender, generator_function, arguments))
    child.start()
    sender.close()
    items = []
    try:
        while receiver.poll(timeout):
            item = receiver.recv()
            if isinstance(item, str):
                return items, item
            items.append(item)
        return items, f"over {timeout:g} s"
    except EOFError:
        child.join()
        failure = "crashed" if child.exitcode else None
        return items, failure
    finally:
        child.kill()
        child.join()


def collect_isolated(generator_function, *arguments):
    """Run a generator that must succeed in a child process, and return its items."""
    items, failure = run_isolated(generator_function, *arguments, timeout=REQUIRED_ITEM_TIMEOUT)
    assert failure is None, failure
    return items


def print_table(header, rows):
    """Print a Markdown table."""
    separator = ["---"] * len(header)
    for row in (header, separator, *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def summarize_ratios(ratios):
    """Return the geometric mean and the minimum of `ratios`, as text."""
    return f"geometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x"
