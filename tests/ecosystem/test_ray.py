"""sluice.ray on a cluster of two nodes, both on this machine's loopback address."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import sluice

# Ray reads these when it is imported.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # keeps it to the loopback address, on Linux too
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="nowhere",  # or it would report that they are off
    RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S="60",  # a busy machine starts it slowly
)

import pyarrow.parquet
import ray
from ray import serve
from ray.cluster_utils import Cluster

from sluice.ray import Predictor, deployment, runtime

MIB = 1 << 20
GRANT = 512 * MIB
WIDTH, BATCH, ROWS = 64, 16, 512
X = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    random = np.random.default_rng(1)
    weights = [
        numpy_helper.from_array(random.standard_normal(shape, np.float32) / 8, name)
        for name, shape in {"a": (WIDTH, 256), "b": (256, 10)}.items()
    ]
    nodes = [
        helper.make_node("MatMul", ["x", "a"], ["h"]),
        helper.make_node("Tanh", ["h"], ["t"]),
        helper.make_node("MatMul", ["t", "b"], ["y"]),
        helper.make_node("ReduceSum", ["y"], ["total"], keepdims=0),
    ]
    x, y, total = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in {"x": ["n", WIDTH], "y": ["n", 10], "total": []}.items()
    )
    graph = helper.make_graph(nodes, "layers", [x], [y, total], weights)
    path = tmp_path_factory.mktemp("ray") / "model.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@pytest.fixture(scope="module")
def expected(path):
    """What one process gives, with no limit."""
    with sluice.Runtime() as alone:
        model = alone.load(path)
        return np.concatenate([model.run({"x": x})["y"] for x in np.split(X, ROWS // BATCH)])


@pytest.fixture(scope="module")
def cluster():
    """Each node has room for one worker of GRANT. The folder's path is short, for sockets' sake."""

    def keep_to_loopback():
        """A Serve replica listens on every address, and has no setting for it."""
        from ray._common import tls_utils

        add = tls_utils.add_port_to_grpc_server
        tls_utils.add_port_to_grpc_server = lambda server, address: add(
            server, address.replace("[::]", "127.0.0.1")
        )

    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file, Ray asks the clouds' metadata addresses where it is running, even with
        # usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        each = {"num_cpus": 3, "memory": GRANT * 3 // 2, "node_ip_address": "127.0.0.1"}
        nodes = Cluster()
        try:
            nodes.add_node(include_dashboard=False, **each)
            nodes.add_node(**each)
            ray.init(nodes.address, runtime_env={"worker_process_setup_hook": keep_to_loopback})
            yield
        finally:
            ray.shutdown()
            nodes.shutdown()


def test_a_workers_threads_and_limit_follow_its_grant(cluster):
    @ray.remote
    def limits(**options):
        stats = runtime(**options).stats()
        status = Path("/proc/self/status").read_text().split()
        private = int(status[status.index("RssAnon:") + 1]) << 10
        return stats["threads"], stats["memory_limit"], private

    threads, limit, used = ray.get(limits.options(num_cpus=3, memory=GRANT).remote())
    assert threads == 3
    assert limit == pytest.approx((GRANT - used) / 2, abs=2 * MIB)
    assert ray.get(limits.options(num_cpus=0.5).remote())[:2] == (1, None)
    chosen = limits.options(num_cpus=1, memory=GRANT).remote(threads=2, memory="8M")
    assert ray.get(chosen)[:2] == (2, 8 * MIB)
    with pytest.raises(sluice.BudgetError, match="Ray has granted this worker 8 MiB"):
        ray.get(limits.options(memory=8 * MIB).remote())
    assert runtime().memory is None  # the driver has no grant


@pytest.mark.parametrize("kills", [False, True])
def test_a_batch_job_gives_what_one_process_does(cluster, path, expected, tmp_path, kills):
    death = tmp_path / "death"

    class Witness(Predictor):
        """Says where each row was computed. One worker may be killed, with its third batch done."""

        calls = 0

        def __call__(self, batch):
            result = super().__call__(batch)
            self.calls += 1
            if kills and self.calls == 3:
                try:
                    death.symlink_to(str(os.getpid()))
                    os.kill(os.getpid(), signal.SIGKILL)
                except FileExistsError:
                    pass
            node = ray.get_runtime_context().get_node_id()
            facts = {"node": node, "limit": self.runtime.memory}
            return result | {name: np.full(BATCH, fact) for name, fact in facts.items()}

    ray.data.DataContext.get_current().wait_for_min_actors_s = 300
    blocks = np.split(np.arange(ROWS), ROWS // (2 * BATCH))
    tables = [pyarrow.table({"id": rows, "features": list(X[rows])}) for rows in blocks]
    job = ray.data.from_arrow(tables).map_batches(
        Witness,
        fn_constructor_args=[ray.put(path.read_bytes()) if kills else path],
        fn_constructor_kwargs={"columns": {"x": "features"}, "outputs": ["y"]},
        compute=ray.data.ActorPoolStrategy(size=2),
        batch_size=BATCH,
        num_cpus=1,
        memory=GRANT,
    )
    rows = sorted(job.take_all(), key=lambda row: row["id"])
    assert death.is_symlink() == kills
    assert [row["id"] for row in rows] == list(range(ROWS))
    assert_array_equal([row["y"] for row in rows], expected, strict=True)
    assert set(rows[0]) == {"id", "y", "node", "limit"}
    assert len({row["node"] for row in rows}) == 2
    assert all(0 < row["limit"] < GRANT / 2 for row in rows)


def test_a_batch_that_does_not_fit_the_model_is_refused_by_its_cause(path):
    ragged = np.array([X[0], X[1, :5]], object)
    for options, batch, message in [
        ({}, {"z": X}, r"no column 'x' for input 'x'; the batch has \['z'\]"),
        ({}, {"x": ragged}, "column 'x' differ in shape"),
        ({}, {"x": X.astype(float)}, "is float64"),
        ({}, {"x": X, "y": X}, "'y' would replace a column"),
        ({}, {"x": X}, r"'total' is \[\], not one item for each of 512 rows"),
        ({"outputs": ["z"]}, {"x": X}, "no output 'z'"),
        ({"columns": {"w": "x"}}, {"x": X}, '"w"'),
    ]:
        with pytest.raises(sluice.ArgumentError, match=message):
            Predictor(path, **options)(batch)


@contextmanager
def serving():
    """Gives the port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    try:
        yield port
    finally:
        serve.shutdown()


def test_the_manuals_examples_run_on_a_smaller_cluster(cluster, tmp_path):
    text = """<ir_version: 9, opset_import: ["" : 17]>
    g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    x = X[:100, :3]
    (tmp_path / "rows").mkdir()
    pyarrow.parquet.write_table(pyarrow.table({"features": list(x)}), tmp_path / "rows/0.parquet")
    page = (Path(__file__).parents[2] / "docs/ray.md").read_text()
    for written, meant in {"/shared": tmp_path, "=8": "=2", "=4": "=2", "2**30": GRANT}.items():
        page = page.replace(written, str(meant))
    batch, replicas, curl = re.findall(r"^```\w+\n(.*?)^```", page, re.MULTILINE | re.DOTALL)

    exec(batch, {})
    scores = ray.data.read_parquet(str(tmp_path / "scores")).take_all()
    assert sorted(tuple(row["y"]) for row in scores) == sorted(map(tuple, -x))
    with serving() as port:
        names = {"x": x}
        exec(replicas, names)
        assert_array_equal(names["y"], -x)
        words = shlex.split(curl.replace("localhost:8000", f"127.0.0.1:{port}"))
        answer = subprocess.check_output([*words, "--noproxy", "*"], timeout=120)
    assert json.loads(answer) == {"y": [[-0.5, -1, -2]]}


@pytest.fixture(scope="module")
def served(cluster, path):
    """A handle, and a function that makes an HTTP request."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def request(body):
        try:
            response = direct.open(f"http://127.0.0.1:{port}/", body, timeout=120)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, json.load(response)

    with serving() as port:
        replicas = deployment(num_replicas=2, ray_actor_options={"num_cpus": 2, "memory": GRANT})
        yield serve.run(replicas.bind(path, max_body="256K")), request


def test_replicas_answer_through_a_handle_and_over_http(served, expected):
    handle, request = served
    batches = np.split(X, ROWS // BATCH)
    responses = [handle.run.remote({"x": x}) for x in batches]
    assert_array_equal(np.concatenate([each.result()["y"] for each in responses]), expected)
    with ThreadPoolExecutor(4) as clients:
        bodies = [json.dumps({"x": x.tolist()}).encode() for x in batches]
        statuses, answers = zip(*clients.map(request, bodies), strict=True)
    assert set(statuses) == {200}
    assert_array_equal(np.concatenate([answer["y"] for answer in answers]), expected)
    stats = handle.stats.remote().result()
    assert stats["threads"] == 2
    assert 0 < stats["memory_limit"] < GRANT / 2
    assert 0 < stats["runs"] < 2 * len(batches)  # the other replica had the rest


def test_a_bad_request_is_refused_by_its_cause(served):
    handle, request = served
    for body, status, message in [
        (None, 405, "POST a JSON object"),
        (b"{", 400, "not JSON"),
        (b"\xff\xff\xff", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b"[1]", 400, "must be a dict"),
        (b'{"x": [[1, 2]]}', 400, "the model takes float32 [n,64]"),
        (b'{"x": [[1], []]}', 400, "'x'"),
        (b'{"x": "text"}', 400, "'x'"),
        (b'{"x": null}', 400, "'x'"),
        (b" " * (257 << 10), 413, "limit of 262144 bytes"),
    ]:
        found, answer = request(body)
        assert found == status
        assert message in answer["error"]
    with pytest.raises(sluice.DeadlineError):
        handle.run.remote({"x": X}, timeout=0).result()
    assert request(json.dumps({"x": X[:1].tolist()}).encode())[0] == 200
