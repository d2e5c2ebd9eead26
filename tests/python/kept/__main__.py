"""The command line of `cargo xtask keep`."""

import argparse
import os
import shutil
import signal
import sys

from harness import Site, binary, ok
from kept import archive, trial, writer


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="cargo xtask keep",
        description="Writes tests/kept/VERSION.tar.xz: a cluster that later releases must open.",
        allow_abbrev=False,
    )
    parser.add_argument("--binary", help="run this shoal, and build none; so does SHOAL_BINARY")
    parser.add_argument("--check-arguments", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if reason := archive.obstacle():
        parser.error(reason)
    if arguments.binary is not None:
        if not os.path.isfile(arguments.binary):
            parser.error(f"no binary at {arguments.binary}")
        os.environ["SHOAL_BINARY"] = arguments.binary
    if arguments.check_arguments:
        return 0

    # An interrupt unwinds through the clusters, which end their servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Site() as scratch:
        version = ok(scratch.run(binary(), "--version")).split()[1]
        kept = archive.FOLDER / f"{version}{archive.SUFFIX}"
        if kept.exists():
            sys.exit(f"error: {kept} exists: remove it only if {version} is unreleased")
        draft = scratch.folder / kept.name
        writer.write(draft)
        trial.verify(draft)
        archive.FOLDER.mkdir(exist_ok=True)
        shutil.move(draft, kept)
    print(f"Wrote and verified {kept}: {kept.stat().st_size >> 10} KiB")
    return 0


if __name__ == "__main__":
    sys.exit(main())
