"""Reading what `shoal status --json` prints."""

from typing import Any

Status = dict[str, Any]


def leader(status: Status) -> str:
    """The name of the node whose monitor leads."""
    [name] = [monitor["name"] for monitor in status["monitors"] if monitor["role"] == "leader"]
    return str(name)


def is_clean(status: Status) -> bool:
    """More than health `ok`, which allows data to be on the move."""
    return bool(status["health"] == "ok" and status["pgs"]["clean"] == status["pgs"]["total"])
