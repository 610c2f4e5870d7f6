"""Timing rivals fairly: turn by turn, in one run."""

import gc
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, median
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")


def interleaved(
    rivals: Mapping[str, Callable[[T], object]], inputs: Sequence[T], *, rounds: int = 1
) -> dict[str, list[float]]:
    """Each rival's seconds for each input, after one warm-up call. The order rotates."""
    names = list(rivals)
    for name in names:
        rivals[name](inputs[0])
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn, item in enumerate([*inputs] * rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            started = perf_counter()
            rivals[name](item)
            seconds[name].append(perf_counter() - started)
    return seconds


def seconds_of(action: Callable[[], object]) -> float:
    started = perf_counter()
    action()
    return perf_counter() - started


def settle(*warm_ups: Callable[[], object]) -> None:
    """Keep the collector from charging one rival for a pass over everybody's objects."""
    for warm_up in warm_ups:  # numba makes most of its objects on first use
        warm_up()
    gc.collect()
    gc.freeze()


def report(title: str, seconds: Mapping[str, Sequence[float]]) -> None:
    """Mean and median times, and each as a multiple of the first row's."""
    print(title)
    first = next(iter(seconds.values()))
    for name, times in seconds.items():
        print(
            f"  {name:24} mean {fmean(times) * 1e3:10.3f} ms {fmean(times) / fmean(first):7.2f}x"
            f"   median {median(times) * 1e3:10.3f} ms {median(times) / median(first):7.2f}x",
            flush=True,
        )
