"""What the command lines behind `cargo xtask campaign`, `bench`, `gateways` and `keep` share."""

import argparse
import math
import os
import signal
import sys


def scale(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parser(name: str, description: str | None = None, epilog: str = "") -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        prog=f"cargo xtask {name}",
        description=description,
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    made.add_argument("--binary", type=_adopt, help="run this shoal, and build none")
    made.add_argument("--check-arguments", action="store_true", help=argparse.SUPPRESS)
    return made


def _adopt(path: str) -> str:
    """Takes effect during parsing, so that a search for obstacles already sees it."""
    if not os.path.isfile(path):
        raise argparse.ArgumentTypeError(f"no binary at {path}")
    os.environ["SHOAL_BINARY"] = path
    return path


def begin(arguments: argparse.Namespace) -> None:
    """Call it once the arguments have passed. It exits if xtask asked no more than that."""
    if arguments.check_arguments:
        sys.exit(0)
    # An interrupt unwinds through the clusters, which end their servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
