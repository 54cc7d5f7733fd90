"""The help, the man page and the manual tell of the same options, and their examples work."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
COMMANDS = ("run", "bench", "inspect", "devices", "serve")


@pytest.fixture(scope="module")
def man_page():
    """Without its fonts and escapes."""
    source = (ROOT / "apps/cli/sluice.1.in").read_text().replace("\\e\n", "")
    return re.sub(r'^\.(B|BI|BR) |\\f[BIR]|"|\\(?=-)', "", source, flags=re.MULTILINE)


def options_in(help_text):
    """Such as "-o, --output DIR"."""
    return set(re.findall(r"^ +((?:-\w, )?--[\w-]+(?: [A-Z]\S*)?) ", help_text, re.MULTILINE))


def examples_in(text):
    found = re.findall(r"^ *sluice (\w+ .*|devices)$", text, re.MULTILINE)
    return [shlex.split(line) for line in found]


def test_the_overview_has_every_command(cli):
    usage, _, examples = cli("--help").stdout.partition("Examples:")
    assert tuple(re.findall(r"^  sluice ([a-z]+)", usage, re.MULTILINE)) == COMMANDS
    assert tuple(words[0] for words in examples_in(examples)) == COMMANDS


@pytest.mark.parametrize("command", [(), *zip(COMMANDS)])
def test_help_comes_however_it_is_asked_for_and_fits_a_terminal(cli, command):
    text = cli(*command, "--help").stdout
    assert cli(*command, "-h").stdout == cli("help", *command).stdout == text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("command", COMMANDS)
def test_the_man_page_has_exactly_the_options_of_each_command(cli, man_page, command):
    described = set()
    for section in man_page.partition(".SH ENVIRONMENT")[0].split(".SS For ")[1:]:
        title = section.partition("\n")[0]
        if title == "every command" or command in re.findall(r"\w+", title):
            tags = re.findall(r"^\.TP\n(.*)", section, re.MULTILINE)
            described |= {" ".join(tag.split()).replace(" ,", ",") for tag in tags}
    text = cli(command, "--help").stdout
    assert described == options_in(text)
    assert text.splitlines()[0].removeprefix("Usage: ") in man_page.splitlines()
    for variable in re.findall(r"SLUICE_\w+", text):
        assert re.search(rf"{variable}\b", man_page)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_mentions_every_option(cli, command):
    pages = ["cli.md", "server.md"] if command == "serve" else ["cli.md"]
    manual = "".join((ROOT / "docs" / page).read_text() for page in pages)
    names = re.findall(r"--[\w-]+", " ".join(options_in(cli(command, "--help").stdout)))
    assert set(names) - set(re.findall(r"--[\w-]+", manual)) == set()


@pytest.fixture
def stand_ins(onnx_bytes, tmp_path):
    """Small files with the names and the inputs that the examples use."""
    pool = [("GlobalAveragePool", ["x"], "y")]
    tokens = (np.dtype(np.int64), ["batch", "length"])
    models = {
        "resnet50": (pool, {"x": ["batch", 3, 8, 8]}),
        "vit": (pool, {"x": [1, 3, 8, 8]}),
        "vad": (
            [("Add", ["input", "state"], "y")],
            {"input": [1, 4], "state": [1, 4], "sr": (np.dtype(np.int64), [])},
        ),
        "bert": (
            [("Mul", ["input_ids", "attention_mask"], "y")],
            {"input_ids": tokens, "attention_mask": tokens},
        ),
    }
    for name, (nodes, inputs) in models.items():
        output = tokens if name == "bert" else None
        (tmp_path / f"{name}.onnx").write_bytes(onnx_bytes(nodes, inputs, {"y": output}))
    np.save(tmp_path / "image.npy", np.ones((1, 3, 8, 8), np.float32))
    np.save(tmp_path / "sound.npy", np.ones((1, 4), np.float32))
    Image.new("RGB", (16, 16), "orange").save(tmp_path / "cat.jpg")
    (tmp_path / "imagenet.txt").write_text("red\ngreen\nblue\n")


@pytest.mark.usefixtures("stand_ins")
@pytest.mark.parametrize("command", COMMANDS)
def test_every_example_works(cli, man_page, command):
    text = cli(command, "--help").stdout.partition("Examples:")[2]
    examples = examples_in(text + man_page.partition(".SH EXAMPLES")[2])
    examples = [words for words in examples if words[0] == command]
    assert len(examples) >= 2
    for words in examples:
        if command == "serve":  # parsed, but not left to listen on a fixed port
            assert cli(*words, "--host=127.0.0.1", "--port=0", "--help").stdout.startswith("Usage:")
        else:
            assert cli(*words).stdout
