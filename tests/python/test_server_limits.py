"""The server keeps to its memory, and outlasts clients that are slow, cut off or too large."""

import contextlib
import os
import re
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from onnx import TensorProto, helper
from serving import (
    PATIENCE,
    Reply,
    asking,
    binary,
    is_closed,
    model_file,
    noise,
    port,
    post,
    product,
    tensor,
    times,
    until,
)

MEBIBYTE = 1 << 20
FILL = model_file(
    [helper.make_node("Expand", ["third", "size"], ["y"])],
    [port("size", [1], TensorProto.INT64)],
    [port("y", ["n"])],
    third=np.float32(1 / 3),
)
MODELS = {"m.onnx": times(2), "fill.onnx": FILL}


def filling(byte_count, in_binary=True):
    """A short request for a long answer."""
    inputs = [tensor([byte_count // 4], "size", "INT64")]
    return {"inputs": inputs, "parameters": {"binary_data_output": in_binary}}


def assert_recovers(server):
    server.await_metrics(queue_requests=0, body_memory_bytes=0)
    assert server.infer("m", asking([[1]])).data == [2]


def test_an_oversized_body_is_refused_however_it_is_sent(serve):
    server = serve(MODELS, "--max-body=64K", "--memory=32M")
    promised = server.connect(post("m", b"", {"Content-Length": 1 << 50}))
    assert "--max-body" in Reply.on(promised).error(413)
    assert "65536 bytes" in server.infer("m", bytes(40 * MEBIBYTE)).error(413)
    assert "65536 bytes" in server.infer("m", iter([bytes(MEBIBYTE)] * 40)).error(413)  # chunked
    many_parts = asking([[1]], **{str(n): 0 for n in range(5000)})
    assert "8192 parts" in server.infer("m", many_parts).error(413)
    assert server.ask("GET", "/v2", headers={"Long": "x" * 40_000}).status == 431
    assert server.ask("POST", "/v2/repository/index", bytes(10_000)).error(413)
    assert_recovers(server)
    server.assert_peak_within(32 * MEBIBYTE)


def test_an_answer_that_could_never_fit_is_refused(serve):
    server = serve(MODELS, "--memory=32M")
    assert len(server.infer("fill", filling(7 * MEBIBYTE)).floats) == 7 * MEBIBYTE // 4
    for request in (filling(9 * MEBIBYTE), filling(1 << 40), filling(4 * MEBIBYTE, False)):
        assert re.search("needs (more than|at least)", server.infer("fill", request).error(413))
    assert_recovers(server)
    server.assert_peak_within(32 * MEBIBYTE)


def test_requests_that_are_cut_off_or_are_not_http_leave_nothing_behind(serve):
    server = serve(MODELS)
    request = post("m", *binary(noise((100, 100))))
    for length in (0, 3, 40, 150, 20_000, len(request) - 1):
        server.connect(request[:length]).close()
        half_closed = server.connect(request[:length])
        half_closed.shutdown(socket.SHUT_WR)
        assert is_closed(half_closed)
    chunked = b"POST /v2/models/m/infer HTTP/1.1\r\nHost: t\r\nTransfer-Encoding: chunked\r\n\r\n"
    for junk in (
        b"\x16\x03\x01 \xff\r\n\r\n",
        post("m", b"", {"Content-Length": -1}),
        chunked + b"zz\r\n",
    ):
        with server.connect(junk) as connection, contextlib.suppress(ConnectionError):
            assert Reply.on(connection).status == 400
    server.await_metrics(connections=1)
    assert_recovers(server)


def test_clients_that_stall_or_trickle_are_dropped(serve):
    server = serve(MODELS, "--idle-timeout=1")
    request = post("m", b" " * 100_000)
    silent, stalled = server.connect(), server.connect(request[:50_000])
    server.connect(post("fill", filling(32 * MEBIBYTE)))  # and never reads
    trickling = [server.connect(b"GET /v2 HTTP/1.1\r\nLong: "), server.connect(request[:200])]

    def trickle():
        for each in trickling:
            with contextlib.suppress(ConnectionError):
                each.send(b" ")
        assert server.ask("GET", "/v2/health/live").status == 200
        return len(select.select(trickling, [], [], 0)[0]) == len(trickling)

    until(trickle)
    assert all(map(is_closed, [silent, stalled, *trickling]))
    assert [line["status"] for line in server.log(3)] == [408] * 3
    assert_recovers(server)


def test_idle_connections_make_way_at_the_limit(serve):
    server = serve(MODELS, "--max-connections=8", f"--idle-timeout={10 * PATIENCE}")
    idle = [server.connect(b"GET /v2/hea") for _ in range(48)]
    assert server.ask("GET", "/v2/health/live").status == 200
    assert all(map(is_closed, idle[:32]))
    assert server.metrics()["connections"] <= 8
    assert_recovers(server)


def test_more_clients_than_connections_are_all_answered(serve):
    server = serve(MODELS, "--max-connections=4")
    server.process.send_signal(signal.SIGSTOP)  # so that they all arrive at once
    try:
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
        crowd = [server.connect(post("m", asking([[n]]))) for n in range(100)]
    finally:
        server.process.send_signal(signal.SIGCONT)
    replies = [Reply.on(each) for each in crowd]
    for n, reply in enumerate(replies):
        assert reply.data == [2 * n] if reply.status == 200 else reply.error(429)
    # Only those that were open when nobody was left waiting may stay so, whichever they are.
    assert [reply.headers["Connection"] for reply in replies].count("close") >= 100 - 4


def test_bodies_that_fill_the_room_make_others_wait_but_not_health(serve):
    server = serve(MODELS, "--memory=32M")
    x = noise((768, 1024))
    request = post("m", *binary(x))
    first = server.connect(request[:-1])
    until(lambda: server.metrics()["body_memory_bytes"] >= x.nbytes)
    assert "try again later" in server.infer("m", *binary(x)).error(503)
    assert server.ask("GET", "/v2/health/ready").status == 200
    first.sendall(request[-1:])
    assert np.array_equal(Reply.on(first).floats, 2 * x.ravel())
    assert_recovers(server)


def test_a_crowd_with_large_bodies_stays_within_the_limit(serve):
    server = serve(MODELS, "--memory=32M")
    x = noise((256, 1024))
    requests = [("m", *binary(x)), ("fill", filling(MEBIBYTE // 2, False)), ("m", b"[" * MEBIBYTE)]

    def ask(turn):
        reply = server.infer(*requests[turn % 3])
        if turn % 3 == 0 and reply.status == 200:
            assert np.array_equal(reply.floats, 2 * x.ravel())
        return reply.status

    with ThreadPoolExecutor(24) as pool:
        assert {200} < set(pool.map(ask, range(150))) <= {200, 400, 429, 503}
    assert_recovers(server)
    server.assert_peak_within(32 * MEBIBYTE)


def serve_ten_models(serve, *options):
    """Not all of their weights can be resident. Returns a function that runs and checks one."""
    identity, x = np.eye(512, dtype=np.float32), noise((1, 512))
    server = serve(
        {f"{n}.onnx": product(n * identity) for n in range(10)}, "--memory=32M", *options
    )

    def run(n):
        assert np.array_equal(server.infer(n, *binary(x)).floats, n * x[0])

    return server, run


def test_an_unused_model_gives_its_weights_back(serve):
    server, run = serve_ten_models(serve, "--trim-after=1")
    until(lambda: run(1) or server.metrics()["weights_resident_bytes"] > 0)
    server.await_metrics(weights_resident_bytes=0)
    run(1)


def test_a_busy_model_gets_the_room_of_those_that_came_first(serve):
    def streams(n):
        before = server.metrics()["read_bytes_total"]
        run(n)
        return server.metrics()["read_bytes_total"] > before

    def use_each():
        return [[streams(n) for _ in range(4)] for n in range(10)]

    # That the last finds no room is seen where no trim can come between, however slow the machine.
    server, run = serve_ten_models(serve, "--trim-after=0")
    assert use_each()[-1] == [True] * 4
    server, run = serve_ten_models(serve, "--trim-after=20")
    use_each()
    until(lambda: not streams(9))
    assert server.metrics()["evictions_total"] > 0
    server.assert_peak_within(32 * MEBIBYTE)
