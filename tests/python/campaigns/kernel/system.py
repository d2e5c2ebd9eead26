"""The guest's kernel and programs, unpacked from Debian's packages into `target/guest`.

No package is installed, and none of their scripts runs.
"""

import platform
import re
import shutil
import subprocess
from pathlib import Path

from harness.site import TARGET

FOLDER = TARGET / "guest"
KERNEL = FOLDER / "kernel"
FSX = TARGET / "tools/bin/fsx"
PACKAGES = "linux-image-cloud-amd64 busybox-static dash e2fsprogs git nbd-client open-iscsi socat"
MODULES = "virtio_pci virtio_net virtio_blk crc32c_generic ext4 nbd iscsi_tcp sd_mod nfsv3"
# The guest holds all its files in memory.
UNWANTED = "boot lib/modules usr/share/doc usr/share/locale usr/share/man usr/share/perl"
TIMEOUT_S = 1800

# Busybox's own shell would prefer its applets to the real programs, so commands go to dash.
# It runs each line from the second serial port, and ends the output with the exit code.
INIT = """#!/bin/busybox sh
/bin/busybox mkdir -p /applets /proc /sys /dev /tmp /mnt /run/lock /var
/bin/busybox --install -s /applets
export HOME=/tmp PATH=/usr/sbin:/usr/bin:/sbin:/bin:/applets
ln -s /run /var/run
ln -s /proc/mounts /etc/mtab
mount -t proc proc /proc && mount -t sysfs sys /sys && mount -t devtmpfs dev /dev
echo root:x:0:0::/tmp:/bin/sh > /etc/passwd
for module in /modules/*; do insmod $module; done
ip link set lo up && ip link set eth0 up && ip address add 10.0.2.15/24 dev eth0
exec <> /dev/ttyS1 >&0 2>&0
stty raw -echo
echo "exit code 0"
while read -r line; do /bin/sh -ec "$line" < /dev/null; printf "\\nexit code $?\\n"; done
"""


def obstacle() -> str | None:
    if platform.machine() != "x86_64" or not shutil.which("apt-get"):
        return "needs Debian on x86-64, whose packages make the guest"
    if not (shutil.which("qemu-system-x86_64") and shutil.which("socat")):
        return "needs the packages qemu-system-x86 and socat"
    return None


def write_archive(files: dict[str, Path], folder: Path) -> Path:
    """Makes an initramfs in the folder, with these further files in the guest's /bin."""
    base, own, whole = unpack(), folder / "guest", folder / "initramfs"
    (own / "bin").mkdir(parents=True)
    for name, path in files.items():
        shutil.copy(path, own / "bin" / name)
    (own / "init").write_text(INIT)
    (own / "init").chmod(0o755)
    shutil.copy(base, whole)
    pack(own, whole)
    return whole


def pack(tree: Path, archive: Path) -> None:
    """Appends, since the kernel reads one archive after another."""
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*"))).encode()
    command = [str(FOLDER / "busybox"), "cpio", "-o", "-H", "newc", "-R", "0:0"]
    with archive.open("ab") as output:
        subprocess.run(command, cwd=tree, input=names, stdout=output, check=True, timeout=TIMEOUT_S)


def unpack() -> Path:
    """Once for each choice of packages."""
    archive, stamp, recipe = FOLDER / "base.cpio", FOLDER / "recipe", f"{PACKAGES}\n{MODULES}\n"
    if stamp.exists() and stamp.read_text() == recipe:
        return archive
    print(f"Fetching the guest's packages into {FOLDER}", flush=True)
    shutil.rmtree(FOLDER, ignore_errors=True)
    packages, root = FOLDER / "packages", FOLDER / "root"
    (packages / "partial").mkdir(parents=True)
    # Told that nothing is installed, apt fetches all that these need.
    settings = ["Dir::State::status=/dev/null", f"Dir::Cache={FOLDER}", "Debug::NoLocking=1"]
    settings += [f"Dir::Cache::archives={packages}", "APT::Install-Recommends=false"]
    fetch = ["apt-get", "install", "--download-only", "-qq", *(f"-o{it}" for it in settings)]
    subprocess.run([*fetch, *PACKAGES.split()], check=True, timeout=TIMEOUT_S)
    for package in sorted(packages.glob("*.deb")):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True, timeout=TIMEOUT_S)
    [kernel] = root.glob("boot/vmlinuz-*")
    kernel.rename(KERNEL)
    shutil.copy(root / "bin/busybox", FOLDER / "busybox")
    (root / "modules").mkdir()
    for number, module in enumerate(modules_in_order(root)):
        module.rename(root / "modules" / f"{number:02}-{module.name}")
    for unwanted in UNWANTED.split():
        shutil.rmtree(root / unwanted, ignore_errors=True)
    pack(root, archive)
    for used in (packages, root):
        shutil.rmtree(used)
    stamp.write_text(recipe)
    return archive


def modules_in_order(root: Path) -> list[Path]:
    """Each after those that it needs. One that has no file is built in."""
    files = {path.stem.replace("-", "_"): path for path in root.glob("lib/modules/**/*.ko")}
    ordered: list[Path] = []

    def add(name: str) -> None:
        path = files.pop(name.replace("-", "_"), None)
        if path is not None:
            needs = re.search(rb"\bdepends=([\w,-]*)\0", path.read_bytes())
            for needed in needs[1].decode().split(",") if needs else []:
                add(needed)
            ordered.append(path)

    for name in MODULES.split():
        add(name)
    return ordered
