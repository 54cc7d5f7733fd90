"""Long work says what it is doing on a terminal, leaves no trace there, and is silent elsewhere."""

import json
import os
import re
import select
import subprocess
import sys
import termios
from contextlib import ExitStack

import pytest
from serving import FOREVER, PATIENCE, noise, product, spinner

RUN = ("run", "m.onnx", "-i", "[[1,1]]")
# Runs a command with the terminal as its own, in a process group that does not have it.
IN_BACKGROUND = """
import fcntl, os, subprocess, sys, termios
os.setsid()
fcntl.ioctl(2, termios.TIOCSCTTY, 0)
sys.exit(subprocess.run(sys.argv[1:], process_group=0).returncode)
"""


class Terminal:
    """A pseudo-terminal, and a process that writes to it."""

    def __init__(self, start, command, columns=80, **streams):
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (24, columns))
        self.process = start(command, **{"stdout": slave, "stderr": slave} | streams)
        os.close(slave)
        self.received = ""

    def _read(self):
        assert select.select([self._master], [], [], PATIENCE)[0], self.received
        try:
            self.received += os.read(self._master, 4096).decode()
        except OSError:  # the process has ended
            return False
        return True

    def expect(self, pattern):
        while not (found := re.search(pattern, self.received)):
            assert self._read() and len(self.received) < 4096, self.received
        return found

    def finish(self, status=0):
        """Returns the lines that are left on the screen."""
        while self._read():
            pass
        assert self.process.wait() == status, self.received
        lines = []
        for written in self.received.split("\n"):
            line = ""
            for stroke in written.split("\r"):
                line = stroke + line[len(stroke) :]
            lines.append(line.rstrip())
        return "\n".join(lines).splitlines()

    def close(self):
        os.close(self._master)


@pytest.fixture
def start(native_environment, tmp_path):
    with ExitStack() as processes:

        def start(command, **streams):
            process = subprocess.Popen(command, cwd=tmp_path, env=native_environment, **streams)
            processes.enter_context(process)
            processes.callback(process.kill)
            return process

        yield start


@pytest.fixture
def on_terminal(start, executable, tmp_path):
    (tmp_path / "m.onnx").write_bytes(product(noise((2, 3))))
    (tmp_path / "spin.onnx").write_bytes(spinner())
    with ExitStack() as terminals:

        def open_terminal(*arguments, prefix=(), **options):
            terminal = Terminal(start, [*prefix, executable, *map(str, arguments)], **options)
            terminals.callback(terminal.close)
            return terminal

        yield open_terminal


@pytest.fixture
def slow_labels(tmp_path):
    """Makes a file of labels that takes as long to read as the test likes."""

    def make(name):
        os.mkfifo(tmp_path / name)
        return "--labels", name

    return make


def test_each_kind_of_long_work_says_where_it_is(on_terminal):
    many = ("bench", "m.onnx", "--dim=rows=1", "--runs=100000000")
    waits = {
        r"\rrunning: \d+ s": ("run", "spin.onnx", "-i", FOREVER),
        r"\rfirst run: \d+ s": ("bench", "spin.onnx", "-i", FOREVER),
        r"\rtiming run \d+ of 100000000: \d+ s": many,
    }
    for pattern, arguments in waits.items():
        terminal = on_terminal(*arguments, "--threads=1")
        terminal.expect(pattern)
        terminal.process.kill()


def test_the_line_is_gone_before_results_and_errors(cli, on_terminal, slow_labels, tmp_path):
    good, bad = (on_terminal(*RUN, *slow_labels(name)) for name in ("good", "bad"))
    for terminal, name, text in ((good, "good", "a\nb\nc\n"), (bad, "bad", "")):
        terminal.expect(r"\rloading: \d+ s")
        (tmp_path / name).write_text(text)
    (tmp_path / "plain").write_text("a\nb\nc\n")
    assert good.finish() == cli(*RUN, "--labels", "plain").stdout.splitlines()
    assert bad.finish(status=1) == ["sluice: bad has no labels"]


def test_a_sweep_keeps_its_rows_clear_of_the_line(on_terminal):
    limit = "--memory=64M"
    terminal = on_terminal("bench", "spin.onnx", "-i", 20000, "--sweep", limit, "--threads=1")
    terminal.expect(r"\rtiming budget \d of 10(?s:.*)\r +\r +budget[^\n]*\n +64.0 MiB[^\n]*\n")
    terminal.process.kill()


def test_nothing_is_drawn_on_a_pipe_or_from_the_background(
    start, executable, on_terminal, slow_labels, tmp_path
):
    piped = start(
        [executable, *RUN, *slow_labels("piped")], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    behind = on_terminal(*RUN, *slow_labels("behind"), prefix=(sys.executable, "-c", IN_BACKGROUND))
    with (tmp_path / "piped").open("w") as first, (tmp_path / "behind").open("w") as second:
        clock = on_terminal(*RUN, *slow_labels("clock"))  # which starts after both are waiting
        clock.expect(r"loading: [1-9]")
        first.write("a\nb\nc\n")
        second.write("a\nb\nc\n")
    printed, noted = piped.communicate()
    assert noted == b"" and behind.finish() == printed.decode().splitlines()
    assert "loading" not in behind.received


def test_the_line_fits_a_narrow_terminal(on_terminal, slow_labels):
    on_terminal(*RUN, *slow_labels("never"), columns=8).expect(r"^\rloading\r")


def test_the_least_memory_is_enough_on_a_terminal_too(cli, on_terminal, slow_labels, tmp_path):
    limit = json.loads(cli("inspect", *RUN[1:], "--json").stdout)["minimum_memory_bytes"]
    arguments = (*RUN, *slow_labels("labels"), "--memory", limit, "--json")
    terminal = on_terminal(*arguments, stdout=subprocess.PIPE)
    terminal.expect("loading")
    (tmp_path / "labels").write_text("a\nb\nc\n")
    assert terminal.finish() == []
    peak = json.load(terminal.process.stdout)["peak_rss_bytes"]
    assert "asan" in os.environ.get("LD_PRELOAD", "") or 0 < peak <= limit
