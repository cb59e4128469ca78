"""Functions that time calls and print comparisons as Markdown table rows."""

import time
from collections.abc import Callable, Iterable
from statistics import median


def measure_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure_each_call[T](call: Callable[[T], object], items: Iterable[T]) -> list[float]:
    durations = []
    for item in items:
        start = time.perf_counter()
        call(item)
        durations.append(time.perf_counter() - start)
    return durations


def measure_median_seconds[T](call: Callable[[T], object], items: Iterable[T]) -> float:
    return median(measure_each_call(call, items))


def print_speedup(label: str, duration: float, baseline: float) -> None:
    print(
        f"| {label} | {_format_duration(duration)} | {_format_duration(baseline)} | {baseline / duration:.1f}x faster |",
        flush=True,
    )


def print_time_ratio(label: str, duration: float, baseline: float) -> None:
    print(
        f"| {label} | {_format_duration(duration)} | {_format_duration(baseline)} | {duration / baseline:.2f}x the time |",
        flush=True,
    )


def _format_duration(duration: float) -> str:
    return f"{duration * 1000:.3g} ms" if duration < 1 else f"{duration:.3g} s"
