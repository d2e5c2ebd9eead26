"""The command line of `cargo xtask bench`."""

import shutil
import sys
from pathlib import Path

from contest import files, parts
from contest.table import publish
from harness import chore
from peers import ceph, minio

PAGE = Path(__file__).parents[3] / "docs/performance.md"
PARTS = {
    part.__name__: part
    for part in (parts.block, parts.s3, parts.minio, files.file, parts.secure, parts.endurance)
}
OBSTACLES = {
    "block": ceph.obstacle,
    "s3": ceph.obstacle,
    "minio": minio.obstacle,
    "file": files.obstacle,
}
SECONDS = 5


def main() -> int:
    parser = chore.parser(
        "bench",
        epilog="\n".join(f"  {name:11}{part.__doc__}" for name, part in PARTS.items()),
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--seconds", type=chore.scale, default=SECONDS, help="of each turn")
    parser.add_argument("--scale", type=chore.scale, default=1.0, help="0.1 is a tenth of the data")
    parser.add_argument("--publish", action="store_true", help=f"put the tables in {PAGE.name}")
    arguments = parser.parse_args()
    chosen = arguments.parts or list(PARTS)
    for name in chosen:
        if name not in PARTS:
            parser.error(f"there is no part `{name}`: choose among {', '.join(PARTS)}")
        if name in OBSTACLES and (reason := OBSTACLES[name]()):
            parser.error(reason)
    if not shutil.which("fio"):
        parser.error("fio is not installed")
    if arguments.publish and arguments.scale < 1:
        parser.error("figures from less than the full data are not published")

    chore.begin(arguments)
    missed = 0
    for name in chosen:
        tables = PARTS[name](arguments.seconds, arguments.scale)
        text = "\n".join(map(str, tables))
        print(f"\n{PARTS[name].__doc__}\n\n{text}", flush=True)
        if arguments.publish:
            PAGE.write_text(publish(PAGE.read_text("utf-8"), name, text), "utf-8")
        missed += sum(table.missed for table in tables)
    print(f"{missed} figures fall short of their aims")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
