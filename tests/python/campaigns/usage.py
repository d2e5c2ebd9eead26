"""What the servers take of the machine, summed over their processes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from psutil import Process

from harness.trees import MIB

SAMPLE_EVERY_S = 0.1


def memory_mib(processes: list[Process]) -> float:
    """Resident memory. A page that several of them map, as of the binary, counts once."""
    return sum(process.memory_full_info().pss for process in processes) / MIB


def cpu_seconds(processes: list[Process]) -> float:
    return sum(times.user + times.system for times in (one.cpu_times() for one in processes))


def memory_during(processes: list[Process], work: Callable[[], object]) -> list[float]:
    """Samples from before the work to after it, so at least two."""
    samples = [memory_mib(processes)]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while wait([running], SAMPLE_EVERY_S).not_done:
            samples.append(memory_mib(processes))
        running.result()
    return [*samples, memory_mib(processes)]
