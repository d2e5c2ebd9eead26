"""`shoal image`, which has the verbs of `rbd`."""

import os
import signal
import subprocess

import pytest

from harness import binary, ok, refusal, wait_until
from harness.trees import MIB, content


class Images:
    """`shoal image`, and an image name that no other test uses."""

    def __init__(self, cluster, name):
        self.cluster, self.name, self.disk = cluster, name, f"data/{name}"

    def attempt(self, *args):
        return self.cluster.shoal("image", *args)

    def __call__(self, *args):
        return ok(self.attempt(*args))

    def json(self, *args):
        return self.cluster.json("image", *args)

    def piped(self, *args, stdin=b""):
        return subprocess.run(
            [binary(), "image", *args],
            env=os.environ | self.cluster.env,
            input=stdin,
            capture_output=True,
            timeout=180,
        )

    def load(self, spec, data):
        ok(self.piped("import", "-", spec, stdin=data))

    def read(self, spec):
        return ok(self.piped("export", spec, "-"))

    def size(self, spec):
        return self.json("info", spec)["size"]

    def objects(self, spec):
        """A function that lists the image's objects, also once it is gone."""
        namespace = self.json("info", spec)["object_namespace"]
        return lambda: self.cluster.json("object", "-p", "data", "-N", namespace, "ls")


@pytest.fixture
def images(cluster, request):
    return Images(cluster, request.node.name[-40:])


def test_a_sparse_file_comes_back_as_it_was_and_takes_no_more_space(images, tmp_path):
    sent, received = tmp_path / "sent", tmp_path / "received"
    with sent.open("wb") as file:
        for offset in [0, 4 * MIB - 5000, 30 * MIB]:
            file.seek(offset)
            file.write(content(offset, 70_001))
        file.write(bytes(2 * MIB))
        file.truncate(40 * MIB + 1)
    images("import", sent, images.disk)
    images("cp", images.disk, f"meta/{images.name}", "--object-size", "64K")
    images("export", f"meta/{images.name}", received)
    assert received.read_bytes() == images.read(images.disk) == sent.read_bytes()
    assert received.stat().st_blocks * 512 < MIB
    assert "exists" in refusal(images.attempt("export", images.disk, received))
    assert "exists" in refusal(images.attempt("import", sent, images.disk))
    assert [name for name in images.json("ls") if images.name in name] == [images.name]


def test_resizing_keeps_the_start_and_brings_nothing_back(images):
    data = content(1, 5 * MIB)
    images.load(images.disk, data)
    assert "--allow-shrink" in refusal(images.attempt("resize", images.disk, "-s", "1001"))
    images("resize", images.disk, "--size", "1001", "--allow-shrink")
    images("rename", images.disk, f"{images.name}-2")
    images("resize", f"{images.disk}-2", "--size", "6M")
    assert images.read(f"{images.disk}-2") == data[:1001] + bytes(6 * MIB - 1001)
    assert "no image" in refusal(images.attempt("info", images.disk))


def test_under_the_name_rbd_a_bare_size_is_in_mib(images, tmp_path):
    (tmp_path / "rbd").symlink_to(binary())
    flags = ["--pool", "data", "--image", images.name, "--image-feature", "layering"]
    ok(images.cluster.run(tmp_path / "rbd", "create", "--size", "3", *flags))
    assert images.size(images.disk) == 3 * MIB


def test_advisory_locks_keep_out_each_other_and_removal(images):
    images("create", images.disk, "--size", "1M")
    for name in ["a", "b"]:
        images("lock", "add", images.disk, name, "--shared", "tag")
    assert "lock" in refusal(images.attempt("lock", "add", images.disk, "c"))
    assert "lock" in refusal(images.attempt("rm", images.disk))
    for lock in images.json("lock", "ls", images.disk):
        images("lock", "rm", images.disk, lock["id"], lock["locker"])
    images("rm", images.disk)


def test_a_frozen_writer_is_fenced_and_the_space_of_a_removed_image_comes_back(images):
    images("create", images.disk, "--size", "64K")
    objects = images.objects(images.disk)
    bench = ["bench", images.disk, "--io-type", "write", "--io-total", "1T", "--io-threads", "2"]
    with subprocess.Popen(
        [binary(), "image", *bench], env=os.environ | images.cluster.env, stderr=subprocess.PIPE
    ) as writer:
        try:
            wait_until(objects, "the writer to write")
            assert "in use" in refusal(images.attempt("rm", images.disk))
            writer.send_signal(signal.SIGSTOP)
            images("resize", images.disk, "--size", "0", "--allow-shrink")
            images("resize", images.disk, "--size", "64K")
            writer.send_signal(signal.SIGCONT)
            assert b"was taken from this writer" in writer.communicate(timeout=180)[1]
        finally:
            writer.kill()
    assert images.read(images.disk) == bytes(65536)
    images("bench", images.disk, "--io-type", "write", "--io-total", "4K")
    assert objects()
    read = images.json("bench", images.disk, "--io-type", "read", "--io-total", "40K")
    assert (read["operations"], read["reads"]) == (10, 10)
    images("rm", images.disk)
    wait_until(lambda: not objects(), "the objects to be deleted")
