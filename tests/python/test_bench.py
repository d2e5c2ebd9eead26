"""`shoal bench` against a real cluster."""

import base64
import hashlib
import json
import os
import re
import signal
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from contest.table import publish
from harness import Cluster, Site, binary, ok, refusal, wait_until

BRIEF = ["--seconds", 0.2, "--warmup", 0.05, "--repeats", 2, "--data-size", "8M"]
QUICK = [*BRIEF, "--objects", 64]


@pytest.fixture(scope="module")
def nodes():
    with Cluster("--processes", "--osds", 3, "--osd-size", "1G") as cluster:
        yield cluster


def leftovers(cluster):
    """What runs have left in images, buckets and objects."""
    images = ok(cluster.shoal("image", "ls", "data")).split()
    buckets = [bucket["Name"] for bucket in cluster.s3().list_buckets()["Buckets"]]
    objects = ok(cluster.shoal("object", "-p", "data", "-N", "shoal-bench-mine", "ls")).split()
    return images + buckets + objects


def test_a_whole_run_measures_every_layer_spares_the_data_and_cleans_up(nodes):
    kept = os.urandom(3 << 20)
    (nodes.folder / "kept").write_bytes(kept)
    ok(nodes.shoal("object", "-p", "data", "put", "kept", "kept"))
    jobs = ["--only", "object-4k-randmix70-8,image-4k-randwrite-8,s3-64k", "--name", "mine"]
    table = ok(nodes.shoal("bench", *QUICK, *jobs, "-o", "a.json", "--html", "a.html"))
    report = json.loads((nodes.folder / "a.json").read_text())

    assert [disk["osd"] for disk in report["disks"]] == [1, 2, 3]
    for disk in report["disks"]:
        assert min(*disk["alone"].values(), *disk["together"].values()) > 0
    count = len(nodes.json("node", "ls")["nodes"])
    assert len({(link["from"], link["to"]) for link in report["links"]}) == count * (count - 1)
    names = [job["name"] for job in report["jobs"]]
    assert names == [
        "object-4k-randmix70-8",
        "image-4k-randwrite-8",
        "s3-64k-randread-32",
        "s3-64k-write-32",
    ]
    page = (nodes.folder / "a.html").read_text()
    for job in report["jobs"]:
        assert min(job["repeats_per_s"]) <= job["operations_per_s"] <= max(job["repeats_per_s"])
        latencies = [job["latency_s"][key] for key in ("p50", "p90", "p99", "p999", "p9999", "max")]
        assert latencies[0] > 0 and latencies == sorted(latencies)
        assert job["server_cpu_s_per_operation"] > 0 and job["baseline_share"] >= 0
        # What was just written can still be read from memory.
        assert job["baseline_share"] > 0 or job["read_percent"] == 100
        assert job["operations_per_s_per_disk"] == pytest.approx(job["operations_per_s"] / 3)
        assert {"server_cpu", "disk", "network"} <= {use["resource"] for use in job["resources"]}
        assert job["name"] in table and job["name"] in page
        if job["read_percent"] != 70:
            assert (job["read_back"] > 0) == (job["read_percent"] == 0)
    assert "<svg" in page and not re.search(r"<script|<link|src=|href=|url\(", page)
    assert ok(nodes.shoal("bench", "report", "a.json")) == table

    assert leftovers(nodes) == []
    ok(nodes.shoal("object", "-p", "data", "get", "kept", "back"))
    assert (nodes.folder / "back").read_bytes() == kept


def test_load_from_several_nodes_runs_a_file_of_jobs(nodes):
    jobs = "".join(
        f'[[job]]\ntarget = "{target}"\nsize = 5000\nread_percent = 50\ndepth = 2\n'
        for target in ("object", "s3")
    )
    (nodes.folder / "jobs.toml").write_text(f"format = 1\n{jobs}")
    flags = ["--from", "node-1,node-3", "--threads", 2, "--name", "mine"]
    report = nodes.json("bench", "run", "jobs.toml", *QUICK, *flags)
    assert [(job["name"], job["threads"]) for job in report["jobs"]] == [
        ("object-5000b-randmix50-2", 4),
        ("s3-5000b-randmix50-2", 4),
    ]
    assert all(job["operations"] >= 16 for job in report["jobs"])
    assert leftovers(nodes) == []
    assert "no such node" in refusal(nodes.shoal("bench", "object", "--from", "node-9"))


@pytest.mark.parametrize(
    ("sent", "origin"), [(signal.SIGINT, []), (signal.SIGKILL, ["--from", "node-2"])]
)
def test_a_run_that_is_cut_short_leaves_nothing(nodes, sent, origin):
    flags = ["--only", "4k-randwrite-8", "--seconds", "10m", "--objects", "64", "--name", "mine"]
    command = [binary(), "bench", "object", *flags, *origin]
    with subprocess.Popen(command, env=os.environ | nodes.env, stderr=subprocess.PIPE) as run:
        try:
            wait_until(lambda: leftovers(nodes), "the load to begin")
        finally:
            run.send_signal(sent)
        if sent == signal.SIGINT:
            assert run.communicate(timeout=120)[1] == b"error: interrupted\n"
            assert leftovers(nodes) == []
    wait_until(lambda: not leftovers(nodes), "the node to clean up")


def test_one_wrong_byte_fails_the_run(nodes):
    where = ["object", "-p", "data", "-N", "shoal-bench-mine"]
    run = ["bench", "object", *BRIEF, "--only", "4k-randread-1", "--objects", 2, "--name", "mine"]
    ok(nodes.shoal(*run, "--keep"))
    ok(nodes.shoal(*run, "--keep", "--filled"))
    for name in ok(nodes.shoal(*where, "ls")).split():
        ok(nodes.shoal(*where, "get", name, "slot"))
        data = (nodes.folder / "slot").read_bytes()
        (nodes.folder / "slot").write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
        ok(nodes.shoal(*where, "put", name, "slot"))
    assert "wrong data" in refusal(nodes.shoal(*run, "--filled"))
    assert leftovers(nodes) == []


@contextmanager
def foreign_endpoint(site, mangle):
    """A bare store of objects behind HTTPS, which returns what `mangle` makes of them."""
    stored = {}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self, body=b""):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_HEAD(self):
            self.answer()

        def do_PUT(self):
            stored[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.answer()

        def do_GET(self):
            self.answer(mangle(stored[self.path]))

        def do_DELETE(self):
            stored.pop(self.path, None)
            self.answer()

        def log_message(self, *_):
            pass

    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subject += ["-addext", "basicConstraints=CA:false"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
    ok(site.run("openssl", "req", "-x509", *key, *subject, "-out", "cert.pem"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(site.folder / "cert.pem", site.folder / "key.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        site.env |= {
            "AWS_ENDPOINT_URL": f"https://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "a",
            "AWS_SECRET_ACCESS_KEY": "b",
            "SSL_CERT_FILE": "cert.pem",
        }
        try:
            yield stored
        finally:
            server.shutdown()


def test_s3_load_needs_no_cluster_and_trusts_no_answer():
    run = ["bench", "s3", *BRIEF, "--objects", 4, "--only", "4k", "--depth", 2]
    with Site() as site:
        with foreign_endpoint(site, lambda data: data) as stored:
            reads, writes = site.json(*run)["jobs"]
            assert reads["server_cpu_s_per_operation"] is None and writes["read_back"] > 0
            assert stored == {}
        for mangle in (lambda data: data[:-1], lambda data: data + b"x", lambda data: data[::-1]):
            with foreign_endpoint(site, mangle) as stored:
                assert "wrong data" in refusal(site.shoal(*run))
                assert stored == {}


def growing(*flags):
    load = ["--seconds", 0.02, "--depth", 8]
    return ["bench", "bucket", "--state", "state", "--name", "mine", *load, *flags]


def saved(site):
    return json.loads((site.folder / "state").read_text())


def interrupt_after_a_step(site, command, sent):
    """Returns the state that it leaves. The command must have far more to do than one step."""
    before = saved(site)["stored"] if (site.folder / "state").exists() else 0
    words, env = [binary(), *map(str, command)], os.environ | site.env
    with subprocess.Popen(words, env=env, cwd=site.folder, stderr=subprocess.PIPE) as run:

        def has_stepped():
            assert run.poll() is None, run.stderr.read()
            return (site.folder / "state").exists() and saved(site)["stored"] > before

        try:
            wait_until(has_stepped, "a step to end")
            run.send_signal(sent)
            errors = run.communicate(timeout=120)[1]
        finally:
            run.kill()
    assert sent == signal.SIGKILL or errors.endswith(b"error: interrupted\n")
    return saved(site)


def rates(steps):
    """Reading JSON back may change a number's last bit."""
    return [step[kind]["operations_per_s"] for step in steps for kind in ("put", "get")]


def grow_through_interruptions(site, keys):
    """One run is interrupted, killed, kept, and then ended."""
    endless = growing("--objects", 500_000, "--step", 250, "--keys", keys)
    first = interrupt_after_a_step(site, endless, signal.SIGINT)
    second = interrupt_after_a_step(site, endless, signal.SIGKILL)
    count = max(2000, second["begun"])
    kept = site.json(*growing("--objects", count, "--keep", "--threads", 2))["bucket"]
    assert [step["objects"] for step in kept["steps"]] == list(range(250, count + 1, 250))
    assert all(step["put"]["operations"] == 250 for step in kept["steps"])
    assert all(step["get"]["operations"] > 0 for step in kept["steps"])
    earliest = first["outcome"]["steps"]
    assert rates(kept["steps"][: len(earliest)]) == pytest.approx(rates(earliest))
    broken = {state["begun"] for state in (first, second) if state["begun"] > state["stored"]}
    assert {step["objects"] for step in kept["steps"] if step["is_repeated"]} == broken

    table = ok(site.shoal(*growing("-o", "grown.json", "--html", "grown.html")))
    bucket = json.loads((site.folder / "grown.json").read_text())["bucket"]
    assert rates(bucket["steps"]) == pytest.approx(rates(kept["steps"]))
    assert 0.9 * count < bucket["deleted"] < count
    entries = {
        (it["holding"], it["grouping"], it["place_percent"]): it["entries"]
        for it in bucket["listings"]
    }
    assert len(entries) == 20 and entries["all", "keys", 0] == 1000
    assert entries["survivors", "keys", 0] == min(1000, count - bucket["deleted"])
    assert ok(site.shoal("bench", "report", "grown.json")) == table and "LONGEST" in table
    assert (site.folder / "grown.html").read_text().count("<svg") == 4
    assert not list(site.folder.glob("state*"))


def test_a_growing_bucket_resumes_where_it_was_interrupted_and_cleans_up(nodes):
    grow_through_interruptions(nodes, "random")
    assert leftovers(nodes) == []


@contextmanager
def listing_endpoint(site):
    """A bare bucket that also lists, at most 300 entries at a time, and deletes in bulk."""
    stored = {}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self, body=b""):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

        def key(self):
            return urlsplit(self.path).path[1:].partition("/")[2]

        def body(self):
            return self.rfile.read(int(self.headers["Content-Length"]))

        def do_HEAD(self):
            self.answer()

        do_DELETE = do_HEAD

        def do_PUT(self):
            if data := self.body():
                stored[self.key()] = data
            self.answer()

        def do_POST(self):
            body = self.body()
            assert base64.b64decode(self.headers["Content-MD5"]) == hashlib.md5(body).digest()
            for key in re.findall("<Key>(.*?)<", body.decode()):
                stored.pop(key, None)
            self.answer()

        def do_GET(self):
            if self.key():
                return self.answer(stored[self.key()])
            query = dict(parse_qsl(urlsplit(self.path).query))
            names = {key for key in list(stored) if key.startswith(query["prefix"])}
            form = "<Contents><Key>{}</Key></Contents>"
            if "delimiter" in query:
                names = {name[: name.rindex("/") + 1] for name in names}
                form = "<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>"
            after = query.get("continuation-token", query.get("start-after", ""))
            names = sorted(name for name in names if name > after)
            page = names[: min(300, int(query["max-keys"]))]
            text = "".join(map(form.format, page))
            if page != names:
                text += f"<NextContinuationToken>{page[-1]}</NextContinuationToken>"
            self.answer(text.encode())

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        site.env |= {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "a",
            "AWS_SECRET_ACCESS_KEY": "b",
        }
        try:
            yield stored
        finally:
            server.shutdown()


def test_a_bucket_grows_at_any_endpoint_and_spares_the_keys_of_others():
    with Site() as site, listing_endpoint(site) as stored:
        stored["theirs/a"] = b"kept"
        grow_through_interruptions(site, "ascending")
        assert stored == {"theirs/a": b"kept"}


def test_a_growing_bucket_notices_a_lost_key_and_a_wrong_byte_and_can_be_removed():
    with Site() as site, listing_endpoint(site) as stored:
        ok(site.shoal(*growing("--objects", 1, "--step", 100, "--keep")))
        [(key, data)] = stored.items()
        del stored[key]
        done = site.shoal(*growing("--keep"))
        assert done.returncode == 1 and f'its end in place of "{key}"' in done.stderr
        stored[key] = data[:-1] + bytes([data[-1] ^ 1])
        # It reads among two objects, until it meets the wrong one.
        done = site.shoal("bench", "bucket", "--state", "state", "--objects", 2, "--seconds", 100)
        assert done.returncode == 1 and f"wrong data: {key}" in done.stderr
        assert len(stored) == 2
        ok(site.shoal(*growing("--remove")))
        assert stored == {} and not (site.folder / "state").exists()


def test_a_state_that_does_not_fit_is_refused_and_left_alone():
    with Site() as site, listing_endpoint(site) as stored:
        ok(site.shoal(*growing("--objects", 10, "--step", 10, "--keep")))
        state = saved(site)
        for change, flags, cause in [
            ({}, ["--keys", "ascending"], "has --keys random"),
            ({}, ["--size", "1k"], "has --size 256"),
            ({}, ["--bucket", "other"], "has --bucket (none)"),
            ({}, ["--objects", 9], "cannot be lower"),
            ({}, ["--output", "./state"], "the same file"),
            ({}, ["--remove", "--keep"], "contradict"),
            ({"format": 2}, [], "format 2"),
            ({"stored": 11}, [], "contradict"),
            ({"stage": "thinning"}, ["--objects", 20], "deletion has begun"),
            ({"shape": None}, [], "is not the state"),
        ]:
            (site.folder / "state").write_text(json.dumps(state | change))
            done = site.shoal(*growing(*flags))
            assert done.returncode in (1, 2) and cause in done.stderr, done
            assert saved(site) == state | change and len(stored) == 10


@pytest.mark.parametrize("size", [0, 256])
def test_a_store_alone_is_measured_as_it_grows_and_leaves_nothing(size):
    with Site() as bare:
        (bare.folder / "disk").mkdir()
        run = ["bench", "store", "disk", "--objects", 12_000, "--size", size, "--seconds", 0.05]
        store = bare.json(*run, "--leave", "1M", "--html", "a.html")["store"]
        assert [step["objects"] for step in store["steps"]] == [10_000, 12_000]
        for step in store["steps"]:
            assert step["used_bytes"] > size * step["objects"] and step["resident_bytes"] > 0
            assert min(step["present"]["operations"], step["absent"]["operations"]) > 0
            assert step["absent"]["data_reads_per_operation"] == 0
        assert store["ending"] == "count" and "One store" in (bare.folder / "a.html").read_text()
        # At this count, closing the store begins a compaction.
        again = bare.shoal(*run[:3], "--objects", 10_000, *run[5:], "--leave", "1M")
        assert ok(again) and "ERROR" not in again.stderr
        assert "no room" in refusal(bare.shoal(*run, "--leave", "1000T"))
        assert os.listdir(bare.folder / "disk") == []


def test_reports_are_compared_by_job_and_their_text_stays_text(nodes):
    run = ["bench", "object", *QUICK, "--only", "4k-randread-1,4k-randread-8"]
    first = nodes.json(*run)
    second = json.loads(json.dumps(first))
    second["notes"] = ["<script>\x1b"]
    faster, renamed = second["jobs"]
    faster["operations_per_s"] *= 2
    faster["repeats_per_s"] = [max(faster["repeats_per_s"]) * 2] * 2
    renamed["name"] = "<script>"
    for name, report in {"a": first, "b": second, "later": {"format": 2}}.items():
        (nodes.folder / name).write_text(json.dumps(report))

    changes = nodes.json("bench", "compare", "a", "b")
    [job] = changes["jobs"]
    assert job["rate_ratio"] == pytest.approx(2) and job["p99_ratio"] == 1
    assert job["within_noise"] is False
    assert (changes["only_in_a"], changes["only_in_b"]) == (["object-4k-randread-8"], ["<script>"])
    assert nodes.json("bench", "compare", "a", "a")["jobs"][0]["within_noise"] is True
    assert "2.00x" in ok(nodes.shoal("bench", "compare", "a", "b"))
    assert "\x1b" not in ok(nodes.shoal("bench", "report", "b", "--html", "b.html"))
    assert "<script" not in (nodes.folder / "b.html").read_text()
    assert "format 2" in refusal(nodes.shoal("bench", "compare", "a", "later"))


def test_bad_input_is_refused_before_any_load(nodes):
    for flags, cause in [
        (["object", "--only", "tape"], "no job has `tape`"),
        (["object", "--depth", 0], "the depth must be"),
        (["s3", "--depth", 4096], "2 GiB in flight"),
        (["image", "--name", "A/b"], "small letters"),
        (["image", "--name", "a", "--filled"], "can only be read"),
        (["object", "--pool", "nowhere"], "no pool nowhere"),
        (["object", "--html", "missing/a.html"], "cannot write missing/a.html"),
        (["s3", "--endpoint", "127.0.0.1:1"], "http://HOST"),
        (["s3", "--bucket", "missing", *QUICK], "NoSuchBucket"),
    ]:
        done = nodes.shoal("bench", *flags)
        assert done.returncode in (1, 2) and cause in done.stderr, done
    with Site() as bare:
        assert "need an endpoint" in bare.shoal("bench", "s3").stderr


def test_file_jobs_need_no_cluster_and_leave_nothing():
    with Site() as bare:
        (bare.folder / "mount").mkdir()
        run = ["bench", "file", "mount", "--files", 20, "--data-size", "8M"]
        report = bare.json(*run, "--output", "a", "--html", "a.html")
        done = {job["name"]: job["operations"] for job in report["files"]}
        assert list(done) == bare.json("bench", "profiles", "--only", "file")["names"]
        assert (done["file-64k-delete"], done["file-large-read"]) == (24, 2)
        assert "file-16k-stat" in (bare.folder / "a.html").read_text()
        assert len(bare.json("bench", "compare", "a", "a")["jobs"]) == len(done)
        assert "file-4k-rename" in ok(bare.shoal(*run, "--only", "4k-rename"))
        assert os.listdir(bare.folder / "mount") == []
        assert "No such file" in refusal(bare.shoal("bench", "file", "missing"))


@pytest.mark.parametrize(("size", "file"), [("16k", "16k-1/a3"), ("large", "large-0/a0")])
def test_a_later_run_reads_the_kept_files_and_notices_any_change(size, file):
    with Site() as bare:
        run = ["bench", "file", ".", "--files", 16, "--data-size", "8M", "--name", "mine", "--keep"]
        read = [*run, "--only", f"{size}-read"]
        ok(bare.shoal(*read))
        assert "File exists" in refusal(bare.shoal(*read))
        ok(bare.shoal(*read, "--filled"))
        path = bare.folder / "shoal-bench-mine" / file
        good = path.read_bytes()
        for bad in (good[:-1], good + b"x", good[:-1] + bytes([good[-1] ^ 1])):
            path.write_bytes(bad)
            assert f"{file} does not hold" in refusal(bare.shoal(*read, "--filled"))


def test_publishing_replaces_one_table_of_the_page():
    page = "a\n<!-- s3 -->\nold\n<!-- end -->\nb\n<!-- block -->\nkept\n<!-- end -->\n"
    assert publish(page, "s3", "new\\1\n") == page.replace("old\n", "\nnew\\1\n\n")
    with pytest.raises(ValueError, match="0 places"):
        publish(page, "minio", "")
