"""Pools, a setting, a credential, and native objects."""

from harness import Cluster, Site, ok
from harness.trees import KIB
from kept.contents import LATE_BYTES, POOLS, contents, digest, late_seed, patched
from kept.manifest import Manifest
from kept.questions import object_data, object_names, row, shoal

NAMESPACE = "kept"
COMPRESSED = "compressed"


def store(cluster: Cluster, manifest: Manifest) -> None:
    ok(cluster.shoal("pool", "create", "coded", "--layout", "4+2"))
    ok(cluster.shoal("pool", "create", COMPRESSED, "--layout", "3x", "--compression", "zstd"))
    cluster.settle()
    pools = [("data", "3x", "none"), ("coded", "4+2", "none"), (COMPRESSED, "3x", "zstd")]
    for pool, layout, compression in pools:
        settings = {"layout": layout, "compression": compression}
        manifest.expect(settings, row, "name", pool, "pool", "ls")
        _fill(cluster, manifest, pool)

    ok(cluster.shoal("config", "set", "scrub_interval", "14d"))
    manifest.expect({"scrub_interval_s": 14 * 86_400}, shoal, "config", "ls")

    file = f"{cluster.dir.name}/reader.toml"
    grant = ["--allow", "read:pool:coded", "--output", file]
    ok(cluster.shoal("credential", "create", "reader", *grant))
    manifest.expect({"grants": ["read:pool:coded"]}, row, "name", "reader", "credential", "ls")
    manifest.expect({"size": 100}, shoal, "--conf", file, *_command("coded"), "stat", "small")


def store_late(cluster: Cluster, manifest: Manifest) -> None:
    for pool in POOLS:
        data = contents(late_seed("object", pool), LATE_BYTES)
        put(cluster, pool, "late", data)
        manifest.expect(digest(data), object_data, pool, NAMESPACE, "late")


def put(site: Site, pool: str, name: str, data: bytes, *flags: object) -> None:
    (site.folder / "input").write_bytes(data)
    ok(site.shoal(*_command(pool), "put", name, "input", *flags))


def _command(pool: str) -> list[str]:
    return ["object", "-p", pool, "-N", NAMESPACE]


def _fill(site: Site, manifest: Manifest, pool: str) -> None:
    # The large one has a second chunk, and the late one is to be replaced.
    sizes = {"small": 100, "large": 300 * KIB + 1, "late": 5000, "removed": 5000}
    stored = {name: contents(f"{pool} {name}", size) for name, size in sizes.items()}
    for name, data in stored.items():
        put(site, pool, name, data)
    # Within blocks, and then beyond a hole.
    for offset in [10_001, 700 * KIB]:
        data = contents(f"{pool} at {offset}", 5000)
        put(site, pool, "large", data, "--offset", offset)
        stored["large"] = patched(stored["large"], offset, data)
    command = _command(pool)
    ok(site.shoal(*command, "rm", "removed"))
    ok(site.shoal(*command, "setxattr", "small", "colour", "red"))
    pairs = [{"key": key, "value": f"{key} in {pool}"} for key in ["one", "two"]]
    for pair in pairs:
        ok(site.shoal(*command, "setomapval", "small", pair["key"], pair["value"]))

    manifest.expect(["large", "late", "small"], object_names, pool, NAMESPACE)
    for name in ["small", "large"]:
        manifest.expect(digest(stored[name]), object_data, pool, NAMESPACE, name)
    manifest.expect("red", shoal, *command, "getxattr", "small", "colour")
    manifest.expect(pairs, shoal, *command, "listomapvals", "small")
