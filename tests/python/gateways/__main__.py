"""The command line of `cargo xtask gateways`."""

import os
import sys

from campaigns.report import Report
from gateways import block, file
from harness import binary, chore, iscsi

PARTS = {"iscsi": block, "nfs": file}
OBSTACLES = {"iscsi": iscsi.obstacle, "nfs": file.obstacle}


def main() -> int:
    parser = chore.parser(
        "gateways",
        epilog="\n".join(f"  {name:7}{module.__doc__}" for name, module in PARTS.items()),
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--scale", type=chore.scale, default=1.0, help="0.1 is a tenth of the data")
    arguments = parser.parse_args()
    chosen = arguments.parts or list(PARTS)
    for name in chosen:
        if name not in PARTS:
            parser.error(f"there is no part `{name}`: choose among {', '.join(PARTS)}")
        if reason := OBSTACLES[name]():
            parser.error(reason)

    chore.begin(arguments)
    print(f"Medians of three turns: {binary()}, {os.cpu_count()} cores")
    report = Report()
    for name in chosen:
        PARTS[name].run(report, arguments.scale)
    print(f"\n{report.met} bounds met, {report.missed} missed")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
