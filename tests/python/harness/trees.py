"""Files to store, and the comparison of what comes back."""

import hashlib
import os
import random
from pathlib import Path

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# Around each size at which a layer changes how it stores bytes.
SIZES = [0, 1, 4 * KIB - 1, 4 * KIB, 4 * KIB + 1, 64 * KIB + 1, MIB, 4 * MIB + 1]
NAMES = [
    "a b",
    "a+b",
    "100%25.txt",
    "żółć/猫 🐟",
    "q?x=1&y#z",
    "<&>'\"",
    ".hidden",
    "d/" * 20 + "f",
]
# The clients send 8 MiB parts, so this is two whole parts and an odd one.
MULTIPART_BYTES = 17 * MIB + 5


def content(seed: object, size: int) -> bytes:
    return random.Random(str(seed)).randbytes(size)


def write_random(path: Path, size: int) -> None:
    """No two blocks are alike, so one in the wrong place is noticed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for start in range(0, size, 16 * MIB):
            file.write(content((path, start), min(16 * MIB, size - start)))


def sample(root: Path) -> Path:
    """Fills `root` with awkward names, awkward sizes, many small files and `multipart`."""
    sizes = {f"sizes/{size}": size for size in SIZES}
    sizes |= {f"names/{name}": 100 for name in NAMES}
    sizes |= {f"many/{number % 7}/{number}.h": number * 211 for number in range(100)}
    for name, size in (sizes | {"multipart": MULTIPART_BYTES}).items():
        write_random(root / name, size)
    return root


def files(root: Path) -> list[str]:
    """Relative names, in order. Links are followed, as `aws s3 sync` follows them."""
    walk = os.walk(root, followlinks=True)
    paths = (Path(folder, name) for folder, _, names in walk for name in names)
    return sorted(str(path.relative_to(root)) for path in paths if path.is_file())


def differences(sent: Path, received: Path) -> list[str]:
    names, got = set(files(sent)), set(files(received))
    if not names:
        raise ValueError(f"{sent} holds nothing to compare")
    changed = [name for name in names & got if digest(sent / name) != digest(received / name)]
    return sorted(
        [f"missing: {name}" for name in names - got]
        + [f"extra: {name}" for name in got - names]
        + [f"changed: {name}" for name in changed]
    )


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
