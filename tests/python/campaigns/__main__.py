"""The command line of `cargo xtask campaign`."""

import os
import sys
from typing import Protocol

from campaigns import (
    block,
    brim,
    chaos,
    crowd,
    directory,
    failover,
    files,
    growth,
    idle,
    iscsi,
    kernel,
    listing,
    objects,
    soak,
    store,
    sync,
)
from campaigns.report import Report
from harness import binary, chore, mounts
from harness.block import obstacle as block_obstacle
from harness.iscsi import obstacle as iscsi_obstacle


class Campaign(Protocol):
    def run(self, report: Report, scale: float) -> None: ...


CAMPAIGNS: dict[str, Campaign] = {
    "sync": sync,
    "listing": listing,
    "idle": idle,
    "chaos": chaos,
    "failover": failover,
    "growth": growth,
    "brim": brim,
    "crowd": crowd,
    "block": block,
    "iscsi": iscsi,
    "files": files,
    "directory": directory,
    "objects": objects,
    **objects.PARTS,
    "store": store,
    **store.PARTS,
    "soak": soak,
    "kernel": kernel,
    **kernel.PARTS,
}
# What a campaign needs and this machine lacks.
OBSTACLES = {
    "chaos": chaos.obstacle,
    "block": block_obstacle,
    "iscsi": iscsi_obstacle,
    "files": files.obstacle,
    "directory": mounts.obstacle,
    "soak": mounts.obstacle,
    **kernel.OBSTACLES,
}
# Other ways to give the scale: for each flag, the campaigns that take it, and their full size.
FULL_SIZES = {
    "count": dict.fromkeys(["objects", *objects.PARTS], objects.OBJECTS)
    | dict.fromkeys(["store", *store.PARTS], store.OBJECTS),
    "minutes": {"soak": soak.MINUTES},
}


def main() -> int:
    parser = chore.parser(
        "campaign",
        epilog="\n".join(f"  {name:19}{module.__doc__}" for name, module in CAMPAIGNS.items()),
    )
    parser.add_argument("name", choices=CAMPAIGNS)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--scale", type=chore.scale, default=1.0, help="0.1 is a tenth of full size")
    size.add_argument("--count", type=chore.scale, help="of objects, for `objects` and `store`")
    size.add_argument("--minutes", type=chore.scale, help="of load, for `soak`")
    arguments = parser.parse_args()
    for flag, sizes in FULL_SIZES.items():
        if (given := getattr(arguments, flag)) is not None:
            if arguments.name not in sizes:
                parser.error(f"{arguments.name} takes no --{flag}; use --scale")
            arguments.scale = given / sizes[arguments.name]
    if arguments.name in OBSTACLES and (reason := OBSTACLES[arguments.name]()):
        parser.error(reason)

    chore.begin(arguments)
    print(f"{arguments.name} at scale {arguments.scale:g}: {binary()}, {os.cpu_count()} cores")
    report = Report()
    CAMPAIGNS[arguments.name].run(report, arguments.scale)
    print(f"\n{report.met} bounds met, {report.missed} missed")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
