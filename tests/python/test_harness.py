"""The checks that the other tests rest on can fail, and clusters leave nothing behind."""

import shutil

import pytest

from harness import Cluster, trees
from harness.server import is_alive


def test_trees_that_differ_are_told_apart(tmp_path):
    for name in ("same", "changed", "missing"):
        trees.write_random(tmp_path / "sent" / name, 10)
    received = shutil.copytree(tmp_path / "sent", tmp_path / "received")
    (received / "changed").write_bytes(bytes(10))
    (received / "missing").rename(received / "extra")
    found = trees.differences(tmp_path / "sent", received)
    assert found == ["changed: changed", "extra: extra", "missing: missing"]


def test_a_failed_test_shows_the_log_and_leaves_no_process_or_file(capsys):
    with pytest.raises(ZeroDivisionError), Cluster("--processes") as cluster:
        processes = cluster.processes()
        raise ZeroDivisionError
    assert len(processes) > 6
    assert not any(map(is_alive, processes))
    assert not cluster.folder.exists()
    assert str(cluster.dir / "env") in capsys.readouterr().err
