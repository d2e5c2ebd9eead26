"""`shoal apply`, with the file that docs/apply.md shows."""

import re
from pathlib import Path

import pytest

from harness import Cluster, Site, ok, refusal
from harness.nodes import found

PAGE = (Path(__file__).parents[2] / "docs/apply.md").read_text()
EXAMPLE = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]
SECRETS = {"alice.secret": "alices-own-secret", "chap.secret": "twelve-bytes-or-more"}
LISTS = ["config ls", "user ls", "fs ls", "nfs export ls", "iscsi target ls", "osd pool ls"]


def write(site, text):
    (site.folder / "etc").mkdir(exist_ok=True)
    (site.folder / "etc/cluster.toml").write_bytes(text.encode())
    return "etc/cluster.toml"


def with_secrets(site):
    write(site, "")
    for name, secret in SECRETS.items():
        (site.folder / "etc" / name).write_text(f"\ufeff{secret}\r\n")


def steps(site, text, *flags):
    plan = site.json("apply", write(site, text), *flags)
    return [f"{step['action']} {step['kind']} {step['name']}" for step in plan["steps"]]


def listing(site):
    lists = {line: site.json(*line.split()) for line in LISTS}
    for file_system in lists["fs ls"]["file_systems"]:
        # The standby takes over from a server that is held up.
        del file_system["server"]
    return lists


def test_one_file_sets_up_an_empty_cluster_and_a_second_run_does_nothing():
    with Site() as site:
        found(site, "--failure-domain", "osd")
        for disk in ("second", "third"):
            ok(site.shoal("osd", "add", f"{disk},size=1G", "--allow-boot-disk"))
        with_secrets(site)
        planned = steps(site, EXAMPLE, "--dry-run")
        assert len(planned) == 9 and site.json("pool", "ls")["pools"] == []

        shown = ok(site.shoal("apply", write(site, EXAMPLE)))
        assert [line for line in shown.splitlines() if line[0] != " "] == [*planned, "Done."]
        assert not any(secret in shown for secret in SECRETS.values())
        made = listing(site)
        assert made["config ls"] == {"out_after_s": 1800, "scrub_interval_s": 14 * 86400}
        assert made["user ls"]["users"][0]["quota"] == {
            "bytes": 2 << 40,
            "objects": None,
            "buckets": 50,
        }
        keys = site.json("user", "info", "alice")["keys"]
        assert keys == [{"access_key": "ALICE", "secret_key": SECRETS["alice.secret"]}]
        [export], [target] = made["nfs export ls"]["exports"], made["iscsi target ls"]["targets"]
        assert (export["fs"], export["allow"]) == ("home", ["10.0.0.0/24"])
        assert (target["images"], target["chap_user"]) == (["data/disk"], "vm")

        saved = EXAMPLE.replace('= "', '=  " ').replace('"\n', ' " \n').replace("\n", "\r\n")
        saved = "\ufeff" + saved.replace("2T", "2 tib").replace("3x", "3X").replace("30m", "30M")
        for text in (EXAMPLE, saved):
            assert steps(site, text) == []
        plan = site.json("apply", write(site, ""))
        assert plan["steps"] == [] and len(plan["unlisted"]) == 6
        assert listing(site) == made


def test_only_what_differs_is_changed_and_a_conversion_needs_a_yes():
    with Cluster("--osds", 3) as cluster:
        with_secrets(cluster)
        steps(cluster, EXAMPLE)
        (cluster.folder / "etc/alice.secret").write_text("another-secret")
        text = """
            pool = [{name = "data", compression = "none", layout = "2+1"}]
            nfs_export = [{path = "/home", allow = ["10.0.1.9/24"], read_only = true}]
            [[user]]
            id = "alice"
            quota_size = "none"
            access_key = "ALICE"
            secret_key_file = "alice.secret"
            [[iscsi_target]]
            name = "IQN.2026-01.com.example:disk"
            images = ["data/disk"]
            networks = ["10.0.2.0/24"]
        """
        before = listing(cluster)
        asked = cluster.shoal("apply", write(cluster, text))
        assert asked.returncode == 1 and "--yes" in asked.stderr
        assert "layout: 3x -> 2+1" in asked.stdout and "quota_size: 2 TiB -> none" in asked.stdout
        assert "another-secret" not in asked.stdout and listing(cluster) == before

        assert len(steps(cluster, text, "--yes")) == 5
        assert steps(cluster, text) == []
        alice = cluster.json("user", "info", "alice")
        assert alice["quota"] == {"bytes": None, "objects": None, "buckets": 50}
        assert [key["secret_key"] for key in alice["keys"]] == ["another-secret"]
        [export] = cluster.json("nfs", "export", "ls")["exports"]
        [target] = cluster.json("iscsi", "target", "ls")["targets"]
        assert (export["allow"], export["read_only"]) == (["10.0.1.0/24"], True)
        assert (target["networks"], target["chap_user"]) == (["10.0.2.0/24"], "vm")
        data = next(pool for pool in cluster.json("pool", "ls")["pools"] if pool["name"] == "data")
        assert (data["layout"], data["compression"]) == ("2+1", "none")

        for other, words in [
            ('fs = [{name = "home", pool = "meta"}]', "cannot move"),
            ('image = [{name = "data/disk", size = "1G"}]', "has 10 GiB, not 1 GiB"),
            (text.replace("data/disk", "data/other"), "it has other images"),
        ]:
            assert words in refusal(cluster.shoal("apply", write(cluster, other)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            '[[pool]]\nname = "p"\nlayuot = "3x"',
            "line 5: unknown key `layuot`; did you mean `layout`",
        ),
        ('[[pools]]\nname = "p"', "line 3: unknown key `pools`; did you mean `pool`"),
        ('[[user]]\nid = "u"\nquota_size = "1,5G"', 'line 5: "1,5G" is not a size'),
        ('[[pool]]\nname = "untouched"', "the pool untouched is named twice"),
        ('[[fs]]\nname = "f"\npool = "absent"', 'needs the pool "absent"'),
        ('[[nfs_export]]\npath = "/absent"\nallow = ["::1"]', 'no file system "absent"'),
        ('[[iscsi_target]]\nname = "iqn.a"\nimages = ["data/absent"]', "no image data/absent"),
        ('[[user]]\nid = "u"\naccess_key = "A"\nsecret_key_file = "absent"', "etc/absent"),
        ("\0", "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_before_any_step(cluster, text, words):
    file = write(cluster, f'[[pool]]\nname = "untouched"\n{text}')
    assert words in refusal(cluster.shoal("apply", file))
    assert "untouched" not in cluster.json("osd", "pool", "ls")["names"]


def test_a_step_that_the_cluster_refuses_is_named_with_what_was_done(cluster):
    completed = cluster.shoal("apply", write(cluster, 'pool = [{name = "wide", layout = "16+4"}]'))
    assert completed.returncode == 1
    assert "cannot create pool wide, with 0 of 1 step done" in completed.stderr


def test_a_misspelt_key_in_a_client_file_is_named_too(cluster):
    file = cluster.folder / "misspelt.toml"
    file.write_text(Path(cluster.env["SHOAL_CONF"]).read_text().replace("monitors", "monitor"))
    error = refusal(cluster.shoal("--conf", file, "status"))
    assert error.endswith("line 2: unknown key `monitor`; did you mean `monitors`?")
