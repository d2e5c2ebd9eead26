"""Its part for NFS: git and fsx on a mount."""

from campaigns.kernel import system, trial
from campaigns.kernel.guest import HOST, booted
from campaigns.report import Report
from harness import Cluster, mounts, ok

# The export squashes root, so the repository belongs to somebody else.
GIT_SETTINGS = {"safe.directory": "'*'", "user.name": "Guest", "user.email": "guest@example.net"}


def obstacle() -> str | None:
    lack = None if system.FSX.exists() else "needs fsx: .ci/run installs it"
    return system.obstacle() or mounts.obstacle() or lack


def run(report: Report, scale: float) -> None:
    report.section("NFS")
    with Cluster("--processes") as cluster:
        name, port = mounts.new_file_system(cluster), int(cluster.env["SHOAL_NFS_PORT"])
        options = f"vers=3,proto=tcp,mountproto=tcp,nolock,hard,port={port},mountport={port}"
        mount = f"mount -t nfs -o {options},addr={HOST} {HOST}:/{name} /mnt"
        with (
            mounts.mounted(cluster, name) as fuse,
            booted(cluster, [port], {"fsx": system.FSX}) as guest,
        ):
            fuse.path.chmod(0o777)
            for key, value in GIT_SETTINGS.items():
                guest.run(f"git config --global {key} {value}")
            guest.run(f"{mount}; mkdir /mnt/files; git init --quiet /mnt/git")
            load = trial.Load(
                guest, scale, files="/mnt/files", commits="/mnt/git", exercises="/mnt"
            )
            load.survive_restart(report, cluster)

            guest.run(f"git -C /mnt/git gc --quiet; umount /mnt; {mount}")
            trial.check_files(report, guest, "/mnt/files")
            guest.run("git -C /mnt/git fsck --strict; git clone --quiet /mnt/git /mnt/clone")
            guest.run("diff -r /mnt/git/part-1 /mnt/clone/part-1")
            commits = int(guest.run("git -C /mnt/clone rev-list --count HEAD"))
            report.at_least("commits in a clone", commits, load.rounds()["commits"])
            changes = guest.run("git -C /mnt/git status --porcelain").splitlines()
            report.none("files that differ from their commit", changes)

            (cluster.folder / "sums").write_text(guest.run("cat /tmp/sums") + "\n")
            check = ["env", "-C", fuse.path / "files", "md5sum", "-c", cluster.folder / "sums"]
            report.at_least("files right on a FUSE mount", ok(cluster.run(*check)).count(": OK"), 2)
            guest.run("rm -r /mnt/*; umount /mnt")
            report.none("names left after `rm -r`", [it.name for it in fuse.path.iterdir()])
            report.none("errors in the guest's kernel log", guest.complaints())
        report.none("problems that `fs check` finds", cluster.json("fs", "check", name)["problems"])
