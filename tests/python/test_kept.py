"""Data stored by a release opens, whole, in every later one."""

import pytest

from chaos import network
from kept import archive, trial
from kept.manifest import differences

OBSTACLE = archive.obstacle()


@pytest.fixture
def free_ports():
    """An archive's ports are fixed, and the worker's shared clusters may have drawn the same."""
    if network.obstacle():
        yield
        return
    with network.Network([]) as alone, alone.inside(network.HUB):
        yield


def test_some_release_has_left_an_archive():
    assert archive.archives(), f"{archive.FOLDER} has no archive: run `cargo xtask keep`"


@pytest.mark.skipif(OBSTACLE is not None, reason=str(OBSTACLE))
@pytest.mark.parametrize("path", archive.archives(), ids=lambda path: path.name)
def test_what_a_release_stored_is_whole_and_takes_new_writes(path, free_ports):
    trial.verify(path)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ({"rows": [{"a": 1, "later": 2}], "b": None}, []),
        ({"rows": [{"a": 2}], "b": None}, ["it.rows[0].a is 2, not 1"]),
        ({"rows": [{"a": 1}]}, ["it.b is missing"]),
        ({"rows": [], "b": None}, ["it.rows is [], not [{'a': 1}]"]),
        ({"rows": [{"a": 1}, 2], "b": None}, ["it.rows is [{'a': 1}, 2], not [{'a': 1}]"]),
    ],
)
def test_an_answer_may_gain_keys_and_differ_in_nothing_else(found, expected):
    assert list(differences({"rows": [{"a": 1}], "b": None}, found, "it")) == expected
