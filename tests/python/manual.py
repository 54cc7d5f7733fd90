"""Reads the manual's pages, and runs their examples. docs/contributing.md has the rules."""

import doctest
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from serving import Server

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = ("python", "sh", "console", "c")
PATIENCE = 120  # seconds, after which an example has hung

FENCE = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?( *)```(\w*)\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)
CHANGES_THE_MACHINE = re.compile(r"^[$\s]*(sudo|apt|apt-get|pip|git|make|cmake)\b", re.MULTILINE)

# Runs each block that it is sent in the same namespace, and answers with what that printed.
INTERPRETER = f"""
import contextlib, faulthandler, io, json, sys
faulthandler.dump_traceback_later({PATIENCE}, exit=True)
names = dict(__name__="__main__")
for line in sys.stdin:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(*json.loads(line), "exec"), names)
    print(json.dumps(printed.getvalue()), flush=True)
"""


class Block(NamedTuple):
    place: str
    language: str
    code: str
    mark: str
    output: str | None  # the `text` block straight after it


def blocks(page):
    text = page.read_text()
    fences = list(FENCE.finditer(text))
    for fence, later in zip(fences, [*fences[1:], None], strict=False):
        follows = later and later[3] == "text" and not text[fence.end() : later.start()].strip()
        line = text.count("\n", 0, fence.start(3)) + 1
        output = later[4] if follows else None
        yield Block(f"{page.name}:{line}", fence[3], fence[4], fence[1] or "", output)


def prose(page):
    return FENCE.sub("", page.read_text())


def assert_shown(printed, shown):
    """`...` stands for any text, and all blanks are alike."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), (
        f"it printed:\n{printed}\nThe manual shows:\n{shown}"
    )


def assert_quoted(code, path):
    """The file has these lines in this order, whatever their blanks and trailing comments."""

    def lines(text):
        bare = (re.sub(r"(?<=\S) +/\*.*\*/$", "", line) for line in text.splitlines())
        return [" ".join(line.split()) for line in bare if line.strip() not in ("", "...")]

    remaining = iter(lines((ROOT / path).read_text()))
    for line in lines(code):
        assert line in remaining, f"{path} does not go on to: {line}"


class Reader(ExitStack):
    """Follows one page in a folder of its own, as someone would in a terminal."""

    def __init__(self, executable, folder, environment):
        super().__init__()
        self._executable, self._folder = executable, folder
        self._python = self._server = None
        built = executable.parent
        (folder / "sluice.pc").write_text(
            f"Name: sluice\nDescription: as built\nVersion: 1\n"
            f"Cflags: -I{ROOT}/include\nLibs: -L{built} -Wl,-rpath,{built} -lsluice\n"
        )
        self._environment = environment | {
            "PATH": os.pathsep.join([str(built), os.path.dirname(sys.executable), os.defpath]),
            "PKG_CONFIG_PATH": str(folder),
            "no_proxy": "*",
        }

    def follow(self, block):
        if block.mark.startswith("from "):
            assert_quoted(block.code, block.mark.removeprefix("from "))
        elif block.mark.startswith("save as "):
            (self._folder / block.mark.removeprefix("save as ")).write_text(block.code)
        elif block.language == "json":
            json.loads(block.code)
        elif block.language in RUNNABLE and not block.mark.startswith("not run: "):
            printed = getattr(self, f"_run_{block.language}")(block.code)
            if block.output is not None:
                assert_shown(printed, block.output)

    def _aim(self, code):
        """An example reaches no server but the one that its own page has started."""
        assert self._server or "localhost" not in code, "the page has started no server"
        aimed = code.replace("localhost:8000", self._server.address) if self._server else code
        assert "localhost" not in aimed and "://" not in aimed, "it may only use localhost:8000"
        return aimed

    def _call(self, command):
        assert not CHANGES_THE_MACHINE.search(command), "mark it as not run"
        return subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", self._aim(command)],
            cwd=self._folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=PATIENCE,
        )

    def _serve(self, command):
        _, _, folder, *options = shlex.split(command, comments=True)
        assert folder == "models" and not re.search("--(host|port)", command), "mark it as not run"
        server = Server(self._executable, self._folder, options, self._environment)
        self._server = self.enter_context(server)

    def _run_sh(self, code):
        """A server is left running, on a free port, as if in another terminal."""
        printed = ""
        for part in re.split(r"^(sluice serve .*)$", code, flags=re.MULTILINE):
            if part.startswith("sluice serve "):
                self._serve(part)
            elif part.strip():
                result = self._call(part)
                assert result.returncode == 0, result.stdout
                printed += result.stdout
        return printed

    def _run_console(self, code):
        before, *parts = re.split(r"^\$ ((?:.*\\\n)*.*)\n", code, flags=re.MULTILINE)
        assert parts and not before, "a console block starts with a prompt"
        for command, shown in zip(parts[::2], parts[1::2], strict=True):
            result = self._call(command)
            assert_shown(result.stdout, shown)
            assert result.returncode == 0 or shown.startswith("sluice: "), result.stdout

    def _run_c(self, code):
        (self._folder / "example.c").write_text(code)
        flags = "-Wall -Wextra -Werror $(pkg-config --cflags --libs sluice)"
        return self._run_sh(f"cc example.c {flags} -o example\n./example")

    def _run_python(self, code):
        errors = self._folder / "errors"
        if not self._python:
            interpreter = subprocess.Popen(
                [sys.executable, "-c", INTERPRETER],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.enter_context(errors.open("w")),
                encoding="utf-8",
            )
            self._python = self.enter_context(interpreter)
        print(json.dumps([self._aim(code), "<example>"]), file=self._python.stdin, flush=True)
        answer = self._python.stdout.readline()
        assert answer, errors.read_text()
        return json.loads(answer)
