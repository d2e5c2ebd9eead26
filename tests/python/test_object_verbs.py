"""`shoal object`, which has the verbs of `rados`."""

import pytest

from harness import binary, ok, refusal, trees
from harness.trees import MIB


class Objects:
    """`shoal object` on a namespace that no other test uses."""

    def __init__(self, cluster, namespace):
        self.cluster, self.command = cluster, ["object", "-p", "data", "-N", namespace]

    def attempt(self, *args, stdin=""):
        return self.cluster.shoal(*self.command, *args, stdin=stdin)

    def __call__(self, *args, stdin=""):
        return ok(self.attempt(*args, stdin=stdin))

    def json(self, *args):
        return self.cluster.json(*self.command, *args)


@pytest.fixture
def objects(cluster, request):
    return Objects(cluster, request.node.name[-60:])


def test_a_file_of_any_size_comes_back_as_it_was(objects, tmp_path):
    sent, received = tmp_path / "sent", tmp_path / "received"
    # Falling, so that a put or a get that left an old tail would be seen.
    for size in [17 * MIB + 1, *reversed(trees.SIZES)]:
        trees.write_random(sent, size)
        objects("put", "k", sent)
        objects("get", "k", received)
        assert trees.digest(received) == trees.digest(sent), size
        assert objects.json("stat", "k")["size"] == size


def test_writes_appends_and_truncations_compose(objects):
    objects("put", "k", "-", stdin="hello")
    objects("append", "k", "-", stdin=" world")
    objects("put", "k", "-", "--offset", 1, stdin="E")
    assert objects("get", "k", "-") == "hEllo world"
    objects("truncate", "k", 2)
    objects("truncate", "k", "4k")
    assert objects("get", "k", "-") == "hE" + "\0" * 4094
    assert "exists" in refusal(objects.attempt("create", "k"))


def test_ls_lists_what_was_put_and_not_removed(objects, cluster):
    for name in trees.NAMES:
        objects("put", name, "-", stdin=name)
    objects("rm", trees.NAMES[0])
    kept = sorted(trees.NAMES[1:])
    assert sorted(objects("ls").splitlines()) == kept
    assert sorted(entry["name"] for entry in objects.json("ls")) == kept
    assert Objects(cluster, "another").json("ls") == []


def test_a_missing_object_is_an_error_that_spares_the_local_file(objects, tmp_path):
    (tmp_path / "mine").write_text("mine")
    for verb in (["get", "absent", tmp_path / "mine"], ["stat", "absent"], ["rm", "absent"]):
        assert "data/absent" in refusal(objects.attempt(*verb))
    assert (tmp_path / "mine").read_text() == "mine"


def test_a_file_that_cannot_be_read_or_written_is_an_error_that_spares_the_object(objects):
    objects("put", "k", "-", stdin="kept")
    refusal(objects.attempt("put", "k", "."))
    assert "/dev/full" in refusal(objects.attempt("get", "k", "/dev/full"))
    assert objects("get", "k", "-") == "kept"


def test_attributes_and_pairs_are_kept_in_order_and_go_with_the_object(objects):
    for key in ("b", "c", "a"):
        objects("setxattr", "k", key, f"attribute {key}")
        objects("setomapval", "k", key, f"pair {key}")
    objects("rmxattr", "k", "c")
    objects("rmomapkey", "k", "b")
    assert objects("listxattr", "k") == "a\nb\n"
    assert objects("getxattr", "k", "b") == "attribute b"
    assert objects("listomapkeys", "k") == "a\nc\n"
    assert objects("getomapval", "k", "c", "-") == "pair c"
    objects("rm", "k")
    objects("create", "k")
    assert objects("listxattr", "k") + objects("listomapkeys", "k") == ""


def test_bench_reports_as_many_writes_as_it_made(objects):
    flags = ["-b", 4096, "-t", 8, "--max-objects", 100, "--no-cleanup"]
    assert objects.json("bench", 150, "write", *flags)["operations"] == 100
    # One more object describes the run.
    assert len(objects.json("ls")) == 101
    assert objects.json("bench", 150, "seq")["operations"] == 100
    objects("cleanup")
    assert objects.json("ls") == []


def test_bench_overwrites_a_fixed_set_of_objects(objects):
    flags = ["-b", 4096, "-t", 8, "--max-objects", 2, "--overwrite", "--no-cleanup"]
    summary = objects.json("bench", 2, "write", *flags)
    assert summary["operations"] >= 8
    assert 0 < summary["gap_s_max"] <= summary["seconds"]
    assert len(objects.json("ls")) == 3
    assert objects.json("bench", 150, "seq")["operations"] == 2


def test_under_the_name_rados_the_binary_is_shoal_object(cluster, tmp_path):
    (tmp_path / "rados").symlink_to(binary())
    ok(cluster.run(tmp_path / "rados", "-p", "data", "put", "by-rados", "-", stdin="same"))
    assert ok(cluster.shoal("object", "-p", "data", "get", "by-rados", "-")) == "same"
