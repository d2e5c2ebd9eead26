"""What Ceph's operators type without thinking."""

import json

from harness import ok


def test_dash_s_is_status(cluster):
    assert ok(cluster.shoal("-s")).startswith("cluster ")
    own = cluster.json("status")["cluster"]
    conf = cluster.env["SHOAL_CONF"]
    for line in (["-s", "-f", "json-pretty"], ["-c", conf, "--status", "--format=json"]):
        assert json.loads(ok(cluster.shoal(*line)))["cluster"] == own


def test_osd_pool_ls_names_the_pools_and_detail_is_understood(cluster):
    pools = cluster.json("pool", "ls")["pools"]
    names = [pool["name"] for pool in pools]
    assert ok(cluster.shoal("osd", "pool", "ls")).splitlines() == names
    assert cluster.json("osd", "pool", "ls")["names"] == names
    assert [pool["id"] for pool in cluster.json("osd", "pool", "ls", "detail")["pools"]] == [
        pool["id"] for pool in pools
    ]
    assert cluster.json("df", "detail")["raw_total_bytes"] > 0


def test_noout_shows_in_health_detail_until_it_is_unset(cluster):
    ok(cluster.shoal("osd", "set", "noout"))
    try:
        assert "shoal osd unset noout" in ok(cluster.shoal("health", "detail"))
    finally:
        ok(cluster.shoal("osd", "unset", "noout"))
    assert "noout" not in ok(cluster.shoal("health", "detail"))


def test_cephs_way_to_make_a_pool_names_ours(cluster):
    completed = cluster.shoal("osd", "pool", "create", "habit", 128, 128)
    assert completed.returncode == 2 and "shoal pool create NAME" in completed.stderr
