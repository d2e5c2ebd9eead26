"""The command line of `cargo xtask keep`."""

import shutil
import sys

from harness import Site, binary, chore, ok
from kept import archive, trial, writer


def main() -> int:
    parser = chore.parser(
        "keep",
        description="Writes tests/kept/VERSION.tar.xz: a cluster that later releases must open.",
    )
    arguments = parser.parse_args()
    if reason := archive.obstacle():
        parser.error(reason)

    chore.begin(arguments)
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
