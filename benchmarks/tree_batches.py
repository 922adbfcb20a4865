"""Tree values for batches, including set-up, against the fastest peer of each workload, on one thread.

Each library is timed on increasing batch sizes until the next would take too long. Larger sizes are extrapolated
linearly from the last two, and are marked with the largest number of rows that was timed.
"""

import argparse
import itertools
from functools import partial
from typing import NamedTuple

import harness
import tree_peers
import workloads

REPORTED_BATCH_SIZES = (1_000, 100_000)
TIMED_BATCH_SIZES = (3, 30, 100, 1_000, 10_000, 100_000)
BATCH_TIMEOUT = 45  # seconds

# The time per row of whyso and Woodelf decreases with the batch size, so extrapolation would overestimate it. They skip
# the smallest batches, and have a higher limit on the predicted seconds of the next batch.
MIN_BATCH_SIZES = {"whyso": 100, "woodelf": 1_000}
MAX_PREDICTED_SECONDS = {"whyso": 24, "woodelf": 24}
DEFAULT_MAX_PREDICTED_SECONDS = 6


class Workload(NamedTuple):
    """A model and the values to compute for it. A `background_size` of 0 selects path-dependent values."""

    dataset_name: str
    model_name: str
    background_size: int
    interactions: bool


class TimeEstimate(NamedTuple):
    """The seconds for a batch, and the size of the batch that was timed to obtain them."""

    seconds: float
    timed_batch_size: int


def estimate_time(seconds_by_size, batch_size):
    """Return the measured time for `batch_size`, or else a linear extrapolation from the last two measurements."""
    if batch_size in seconds_by_size:
        return TimeEstimate(seconds_by_size[batch_size], batch_size)
    previous_size, last_size = list(seconds_by_size)[-2:]
    added_seconds = max(seconds_by_size[last_size] - seconds_by_size[previous_size], 0)
    seconds_per_row = added_seconds / (last_size - previous_size)
    return TimeEstimate(seconds_by_size[last_size] + seconds_per_row * (batch_size - last_size), last_size)


def time_increasing_batches(library, workload, batch_sizes):
    """Yield each batch size and its seconds, until a batch ten times larger is predicted to take too long."""
    model, table = workloads.load_model(workload.dataset_name, workload.model_name)
    background = workloads.sample_background(table, workload.background_size)
    prepare = tree_peers.LIBRARIES[library]

    def explain_batch(background, batch):
        explain = prepare(model, background, thread_count=1, interactions=workload.interactions)
        explain(batch)

    if library == "whyso":
        # This loads the compiled kernels. A peer's are loaded on import, which is not timed either.
        small_background = None if background is None else background[:10]
        explain_batch(small_background, table[:100])

    max_seconds = MAX_PREDICTED_SECONDS.get(library, DEFAULT_MAX_PREDICTED_SECONDS)
    seconds_by_size = {}
    for batch_size in batch_sizes:
        batch = workloads.sample_rows(table, batch_size, seed=2)
        seconds_by_size[batch_size] = harness.measure_median_time(partial(explain_batch, background, batch))
        yield batch_size, seconds_by_size[batch_size]
        if len(seconds_by_size) > 1:
            predicted_seconds = estimate_time(seconds_by_size, 10 * batch_size).seconds
            first_batch_seconds = seconds_by_size[batch_sizes[0]]
            if predicted_seconds > max(max_seconds, 2 * first_batch_seconds):
                return


def measure_library(library, workload, max_batch_size):
    """Return the seconds for each batch size that was timed, and a failure message or None."""
    min_batch_size = MIN_BATCH_SIZES.get(library, 0)
    batch_sizes = [size for size in TIMED_BATCH_SIZES if min_batch_size <= size <= max_batch_size]
    timings, failure = harness.run_isolated(
        time_increasing_batches, library, workload, batch_sizes, timeout=BATCH_TIMEOUT
    )
    return dict(timings), failure


def measure_peers(workload, max_batch_size):
    """Return each peer's seconds by batch size, and messages for the peers that failed before their second batch."""
    peer_timings = {}
    failure_messages = []
    for peer in tree_peers.PEERS:
        peer_timings[peer], failure = measure_library(peer, workload, max_batch_size)
        if failure and len(peer_timings[peer]) < 2 and tree_peers.UNSUPPORTED_MESSAGE not in failure:
            failure_messages.append(f"{peer}: {failure}")
    return peer_timings, failure_messages


def format_estimate(estimate, batch_size):
    if estimate.timed_batch_size == batch_size:
        return f"{estimate.seconds:.3g} s"
    return f"{estimate.seconds:.3g} s ({estimate.timed_batch_size:,} rows)"


def compare_workload(workload, batch_sizes):
    """Return the workload's table row, and the ratio to the fastest peer for each batch size that has one."""
    workloads.load_model(workload.dataset_name, workload.model_name)  # fits it outside the timeout
    whyso_timings, failure = measure_library("whyso", workload, max(batch_sizes))
    assert len(whyso_timings) > 1, failure
    peer_timings, failure_messages = measure_peers(workload, max(batch_sizes))

    cells = [workload.dataset_name, workload.model_name]
    ratios = []
    for batch_size in batch_sizes:
        whyso_estimate = estimate_time(whyso_timings, batch_size)
        cells.append(format_estimate(whyso_estimate, batch_size))
        peer_estimates = {
            peer: estimate_time(seconds_by_size, batch_size)
            for peer, seconds_by_size in peer_timings.items()
            if len(seconds_by_size) > 1 or batch_size in seconds_by_size
        }
        if not peer_estimates:
            cells += ["none", ""]
            continue
        fastest_peer = min(peer_estimates, key=peer_estimates.get)
        peer_estimate = peer_estimates[fastest_peer]
        ratio = peer_estimate.seconds / whyso_estimate.seconds
        ratios.append(ratio)
        cells += [f"{fastest_peer} {format_estimate(peer_estimate, batch_size)}", f"{ratio:.1f}x"]
    cells.append("; ".join(failure_messages))
    return cells, ratios


def report_comparison(dataset_names, model_names, background_size, batch_sizes, interactions=False):
    """Print whyso's time and the fastest peer's for every combination of data set and model."""
    table_rows = []
    all_ratios = []
    for dataset_name, model_name in itertools.product(dataset_names, model_names):
        workload = Workload(dataset_name, model_name, background_size, interactions)
        cells, ratios = compare_workload(workload, batch_sizes)
        table_rows.append(cells)
        all_ratios += ratios
    titles = [f"{title}, {size:,} rows" for size in batch_sizes for title in ("whyso", "fastest peer", "ratio")]
    harness.print_table(["data", "model", *titles, "did not finish"], table_rows)
    print(f"Ratios: {harness.summarize_ratios(all_ratios)}.\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=workloads.DATASET_NAMES)
    parser.add_argument("--models", nargs="+", default=workloads.MODEL_NAMES)
    parser.add_argument("--backgrounds", nargs="+", type=int, default=(0, 100, 10_000))
    options = parser.parse_args()
    dataset_names = workloads.select_available(options.data)
    harness.limit_threads(1)
    for background_size in options.backgrounds:
        title = f"Background of {background_size:,} rows" if background_size else "Path-dependent"
        print(f"## {title}\n")
        report_comparison(dataset_names, options.models, background_size, REPORTED_BATCH_SIZES)


if __name__ == "__main__":
    main()
