"""The command line of `cargo xtask gateways`."""

import argparse
import os
import signal
import sys

from campaigns.__main__ import scale
from campaigns.report import Report
from gateways import block, file
from harness import binary, iscsi

PARTS = {"iscsi": block, "nfs": file}
OBSTACLES = {"iscsi": iscsi.obstacle, "nfs": file.obstacle}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="cargo xtask gateways",
        epilog="\n".join(f"  {name:7}{module.__doc__}" for name, module in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--scale", type=scale, default=1.0, help="0.1 is a tenth of the data")
    parser.add_argument("--binary", help="run this shoal, and build none; so does SHOAL_BINARY")
    parser.add_argument("--check-arguments", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    chosen = arguments.parts or list(PARTS)
    for name in chosen:
        if name not in PARTS:
            parser.error(f"there is no part `{name}`: choose among {', '.join(PARTS)}")
        if reason := OBSTACLES[name]():
            parser.error(reason)
    if arguments.binary is not None:
        if not os.path.isfile(arguments.binary):
            parser.error(f"no binary at {arguments.binary}")
        os.environ["SHOAL_BINARY"] = arguments.binary
    if arguments.check_arguments:
        return 0

    # An interrupt unwinds through the clusters, which end their servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"Medians of three turns: {binary()}, {os.cpu_count()} cores")
    report = Report()
    for name in chosen:
        PARTS[name].run(report, arguments.scale)
    print(f"\n{report.met} bounds met, {report.missed} missed")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
