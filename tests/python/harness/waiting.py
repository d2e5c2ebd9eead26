"""Waiting for a condition."""

import time
from collections.abc import Callable

# Far above any wait on a busy machine: it only ends what hangs.
PATIENCE_S = 180.0


def wait_until(condition: Callable[[], object], what: str, timeout: float = PATIENCE_S) -> None:
    """Returns once `condition` is true. `what` completes "waited for ..."."""
    started = time.monotonic()
    while not condition():
        waited = time.monotonic() - started
        if waited > timeout:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(min(0.01 + waited / 100, 0.25))
