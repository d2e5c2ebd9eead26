"""libiscsi's tools and QEMU, against the real gateways."""

import json
import random
import signal
from collections.abc import Iterator

import pytest

from harness import Cluster, iscsi, ok, refusal, wait_until
from harness.iscsi import PREFIX, at_second_gateway
from harness.server import await_end

MIB = 1 << 20
# Those that take many seconds are left to `cargo xtask campaign iscsi`.
SUITES = [
    "Inquiry",
    "Mandatory",
    "ModeSense6",
    "ReadCapacity10",
    "ReadCapacity16",
    "ReportSupportedOpcodes",
    "Read16",
    "Write16",
    "Verify16",
    "CompareAndWrite.Miscompare",
    "GetLBAStatus.BeyondEol",
    "Unmap.ZeroBlocks",
    "WriteSame16.BeyondEol",
    "Reserve6.2Initiators",
    "PrinReadKeys",
    "PrinReportCapabilities",
    "ProutRegister",
    "ProutReserve",
    "ProutClear",
    "ProutPreempt",
    "MultipathIO.Reset",
    "MultipathIO.CompareAndWriteAsync",
]
SECRET, MUTUAL_SECRET = "initiator-secret", "target-own-secret"

pytestmark = pytest.mark.skipif(iscsi.obstacle() is not None, reason=str(iscsi.obstacle()))


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with Cluster("--osds", 3, "--gateways", 2, "--processes", "--osd-size", "2G") as own:
        yield own


def qemu_io(cluster: Cluster, url: str, *commands: str) -> None:
    """A `read -P` fails unless it finds that byte."""
    ok(cluster.run("qemu-io", "-f", "raw", *(f"-c{command}" for command in commands), url))


def test_a_part_of_the_scsi_family_passes_through_two_gateways(cluster: Cluster) -> None:
    url = iscsi.add(cluster, "scsi", "64M")
    tests = ",".join(f"SCSI.{suite}" for suite in SUITES)
    tally = iscsi.run_suite(cluster, tests, url, at_second_gateway(cluster, url))
    assert (tally.failed, tally.skipped, len(tally.passed)) == ([], [], 66)


def test_the_iscsi_family_passes(cluster: Cluster) -> None:
    tally = iscsi.run_suite(cluster, "iSCSI", iscsi.add(cluster, "family", "64M"))
    assert (tally.failed, tally.skipped, len(tally.passed)) == ([], [], 15)


def test_qemu_converts_in_and_compares_by_every_way_and_holes_stay_holes(cluster: Cluster) -> None:
    url, source = iscsi.add(cluster, "converted", "64M"), cluster.folder / "source.raw"
    filled = [(0, 9 * MIB), (40 * MIB, 4096), (63 * MIB, MIB)]
    with source.open("wb") as file:
        for offset, length in filled:
            file.seek(offset)
            file.write(random.randbytes(length))
    qemu_io(cluster, url, "write -P 1 20M 1M")
    ok(cluster.run("qemu-img", "convert", "-n", "-W", "-f", "raw", "-O", "raw", source, url))
    compare = ["qemu-img", "compare", "-f", "raw", "-F", "raw", source]
    for way in [url, at_second_gateway(cluster, url), f"{cluster.env['SHOAL_NBD']}/data/converted"]:
        ok(cluster.run(*compare, way))
    extents = json.loads(ok(cluster.run("qemu-img", "map", "--output=json", "-f", "raw", url)))
    assert [(it["start"], it["length"]) for it in extents if it["data"]] == filled
    qemu_io(cluster, url, "discard 4M 1M", "read -P 0 4M 1M")
    assert cluster.run(*compare, url).returncode == 1


def test_header_digests_are_agreed_and_used(cluster: Cluster) -> None:
    """libiscsi has no data digests. The crate's tests cover those."""
    iscsi.add(cluster, "digests", "16M")
    place = f"transport=tcp,portal={cluster.env['SHOAL_ISCSI']},target={PREFIX}:digests,lun=0"
    options = ["--image-opts", f"driver=iscsi,{place},header-digest=crc32c"]
    commands = ["-cwrite -P 7 512 3M", "-cread -P 7 512 3M"]
    done = cluster.run("env", "LIBISCSI_DEBUG=6", "qemu-io", *commands, *options)
    ok(done)
    assert "HeaderDigest=CRC32C" in done.stderr


def test_chap_holds_both_ways_and_its_secrets_are_never_shown(cluster: Cluster) -> None:
    (cluster.folder / "theirs").write_text(f"{SECRET}\n")
    (cluster.folder / "ours").write_text(MUTUAL_SECRET)
    one_way = ["--chap-user", "ann", "--chap-secret-file", "theirs"]
    mutual = ["--mutual-user", "shoal", "--mutual-secret-file", "ours"]
    url = iscsi.add(cluster, "guarded", "16M", *one_way, *mutual)

    def complaint(secret: str | None, mutual_secret: str | None = None) -> str:
        given = url if secret is None else url.replace("//", f"//ann%{secret}@")
        query = f"?target_user=shoal&target_password={mutual_secret}" if mutual_secret else ""
        done = cluster.run("iscsi-inq", given + query)
        assert (done.returncode == 0) == ("Vendor:SHOAL" in done.stdout) == (done.stderr == "")
        return done.stderr

    assert complaint(SECRET) == complaint(SECRET, MUTUAL_SECRET) == ""
    assert "Authentication failure" in complaint(None)
    assert "Authentication failure" in complaint("a-wrong-secret")
    assert "Invalid CHAP_R" in complaint(SECRET, "a-wrong-secret")
    changed = ok(cluster.shoal("iscsi", "target", "set", f"{PREFIX}:guarded", *one_way))
    assert "Authentication failure" in complaint(SECRET, MUTUAL_SECRET)

    listings = [ok(cluster.shoal("iscsi", "target", "ls", *flags)) for flags in ([], ["--json"])]
    shown = "".join([changed, *listings, cluster.whole_log()])
    assert "one-way" in shown
    assert "CHAP user or secret is wrong" in shown
    assert not any(secret in shown for secret in (SECRET, MUTUAL_SECRET, "a-wrong-secret"))

    assert "CHAP is on, one-way" in changed
    refused = cluster.shoal("iscsi", "target", "set", f"{PREFIX}:guarded")
    assert refused.returncode != 0
    assert "--no-chap" in refused.stderr
    assert "Authentication failure" in complaint(None)
    opened = ok(cluster.shoal("iscsi", "target", "set", f"{PREFIX}:guarded", "--no-chap"))
    assert "CHAP is off" in opened
    assert complaint(None) == ""


def test_an_unknown_initiator_or_host_neither_sees_a_target_nor_gets_in(cluster: Cluster) -> None:
    url = iscsi.add(cluster, "private", "16M", "--initiator", "iqn.test:friend")
    portal = f"iscsi://{cluster.env['SHOAL_ISCSI']}"

    def is_admitted(name: str) -> bool:
        done = cluster.run("iscsi-inq", "-i", name, url)
        is_listed = f"{PREFIX}:private " in ok(cluster.run("iscsi-ls", "-i", name, portal))
        assert (done.returncode == 0) == is_listed == ("Authorization failure" not in done.stderr)
        return is_listed

    assert is_admitted("iqn.test:friend")
    assert not is_admitted("iqn.test:stranger")
    ok(cluster.shoal("iscsi", "target", "set", f"{PREFIX}:private", "--network", "192.0.2.0/24"))
    assert not is_admitted("iqn.test:friend")


def test_targets_are_added_listed_and_removed_and_a_snapshot_is_read_only(cluster: Cluster) -> None:
    name, add = f"{PREFIX}:both", ["iscsi", "target", "add"]
    ok(cluster.shoal("image", "create", "data/both", "--size", "16M"))
    ok(cluster.shoal("image", "snap", "create", "data/both@then"))
    added = cluster.json(*add, name.upper(), "--image", "data/both", "--image", "data/both@then")
    assert (added["name"], added["images"]) == (name, ["data/both", "data/both@then"])
    assert added in cluster.json("iscsi", "target", "ls")["targets"]
    url = f"iscsi://{cluster.env['SHOAL_ISCSI']}/{name}"
    tally = iscsi.run_suite(cluster, "SCSI.ReadOnly", f"{url}/1")
    assert tally.passed == ["ReadOnly.ReadOnlySBC"]

    for target, image, complaint in [
        (name, "data/both", "exists already"),
        (f"{name}2", "data/both", "belongs to another target"),
        (f"{name}2", "data/absent", "there is no image"),
        ("both", "data/both", "no iSCSI name"),
    ]:
        assert complaint in refusal(cluster.shoal(*add, target, "--image", image))
    ok(cluster.shoal("iscsi", "target", "rm", name))
    assert "there is no target" in refusal(cluster.shoal("iscsi", "target", "rm", name))
    assert "Target not found" in cluster.run("iscsi-inq", f"{url}/0").stderr


def test_io_goes_on_through_a_restart_and_at_a_second_gateway_after_a_kill() -> None:
    with Cluster("--osds", 3, "--gateways", 2, "--processes", "--osd-size", "1G") as cluster:
        url, portals = iscsi.add(cluster, "disk", "16M"), iscsi.portals(cluster)
        second = at_second_gateway(cluster, url)

        def is_stored(byte: int) -> bool:
            return cluster.run("qemu-io", "-fraw", f"-cread -P {byte} 0 1M", second).returncode == 0

        # It stops itself after each write, with its session open.
        pause = f"-csigraise {signal.SIGSTOP.value}"
        steps = ["-cwrite -P 1 0 1M", pause, "-cread -P 1 0 1M", "-cwrite -P 2 0 1M", pause]
        command: list[object] = ["qemu-io", "-fraw", *steps, "-cread -P 3 0 1M", url]
        client = cluster.launch(command, {}, lambda: is_stored(1))
        [process] = client.processes()
        wait_until(lambda: process.status() == "stopped", "the first write to be answered")
        gateway = cluster.node("node-0")
        gateway.terminate()
        await_end(gateway)
        cluster.serve("node", "run", "--dir", cluster.dir / "node-0")
        process.resume()
        wait_until(lambda: is_stored(2), "the write through the new gateway")
        wait_until(lambda: process.status() == "stopped", "that write to be answered")

        cluster.kill_node("node-0")
        qemu_io(cluster, second, "read -P 2 0 1M", "write -P 3 0 1M")
        cluster.serve("node", "run", "--dir", cluster.dir / "node-0")
        process.resume()
        client.wait()
        assert client.exit_code() == 0

        cluster.kill()
        cluster.start()
        assert (iscsi.portals(cluster), cluster.env["SHOAL_ISCSI"]) == (portals, portals[0])
        qemu_io(cluster, url, "read -P 3 0 1M")
