"""Sizes, variables, paths and JSON, as people type and save them."""

import json

import numpy as np
import pytest
from serving import FOREVER, asking, spinner, spinning, times

RUN = ("run", "m.onnx", "-i", "1,2")
REQUEST = json.dumps(asking([[1.5, 2]]) | {"id": "café 猫"}, indent=2, ensure_ascii=False)


@pytest.fixture(autouse=True)
def model(tmp_path):
    (tmp_path / "m.onnx").write_bytes(times(2))


@pytest.mark.parametrize(
    "words",
    [
        ("--memory", "1.5M"),
        ("--memory", "1.5 MiB"),
        ("--memory", "1.5", "MiB"),
        ("--memory=1536", "kb"),
        ("--memory", "1.5\N{NO-BREAK SPACE}MB\r"),
    ],
)
def test_a_size_is_the_same_however_it_is_typed(cli, words):
    for arguments in ((*RUN, *words), (RUN[0], *words, *RUN[1:])):
        assert cli(*arguments, status=3).stderr.endswith("the memory limit is 1.5 MiB\n")


def test_a_file_named_as_a_unit_is_not_one(cli, tmp_path):
    (tmp_path / "m.onnx").rename(tmp_path / "m")
    result = cli("run", "--memory", "64", "m", "-i", "1,2", status=3)
    assert result.stderr.endswith("the memory limit is 64 bytes\n")


@pytest.mark.parametrize("size", ["1,5G", "1,024M"])
def test_a_comma_in_a_size_is_not_guessed_at(cli, size):
    assert f'--memory: "{size}" is not a size' in cli(*RUN, "--memory", size, status=2).stderr
    assert "SLUICE_MEMORY" in cli(*RUN, env={"SLUICE_MEMORY": size}, status=2).stderr


def test_variables_may_keep_the_line_ends_of_their_file(cli, tmp_path):
    (tmp_path / "spill é").mkdir()
    values = {"MEMORY": "\ufeff1.5M", "THREADS": 1, "DEVICE": "cpu", "DIRECT_IO": 0}
    values |= {"SPILL": "spill é", "DEVICE_MEMORY": "", "ISA": "baseline"}
    env = {f"SLUICE_{name}": f"{value}\r\n" for name, value in values.items()}
    assert cli(*RUN, env=env, status=3).stderr.endswith("the memory limit is 1.5 MiB\n")
    found = json.loads(cli("devices", "--json", "--device=cpu", "--memory=1G", env=env).stdout)
    assert (found["threads"], found["devices"][0]["kernels"]) == (1, "baseline")
    assert (
        json.loads(cli("devices", "--json", "--device=cpu", "--threads=3\r").stdout)["threads"] == 3
    )


def test_a_key_from_a_file_does_not_include_its_line_end(serve):
    server = serve({}, env={"SLUICE_API_KEY": "sesame\n"})
    assert server.ask("GET", "/v2").status == 401
    assert server.ask("GET", "/v2", headers={"Authorization": "Bearer sesame"}).status == 200


def test_every_path_may_have_spaces_and_accents(cli, tmp_path):
    folder = tmp_path / "données (copie 2) 猫"
    folder.mkdir()
    (tmp_path / "m.onnx").rename(folder / "mon modèle.onnx")
    np.save(folder / "entrée 1.npy", np.float32([[1, 2]]))
    (folder / "les noms.TXT").write_text("thé\r\ncafé\r\n", encoding="utf-8-sig")
    inputs = (folder / "mon modèle.onnx", "-i", f"x={folder}/entrée 1.npy", "--spill", folder)
    options = ("--labels", folder / "les noms.TXT", "--trace", folder / "tracé 1.json", "--json")
    result = cli("run", *inputs, *options, "-o", folder / "à garder", env={"LC_ALL": "C"})
    (output,) = json.loads(result.stdout)["outputs"]
    assert [each["label"] for each in output["top"][0]] == ["café", "thé"]
    assert np.load(output["file"]).tolist() == [[2, 4]]
    assert output["file"] == f"{folder}/à garder/y.npy"
    assert json.loads((folder / "tracé 1.json").read_text())["traceEvents"]
    assert json.loads(cli("bench", *inputs, "--sweep", "--runs=1", "--json").stdout)["points"]


def test_a_request_is_read_as_editors_and_encoders_write_it(serve):
    server = serve({"m.onnx": times(2), "spin.onnx": spinner()})
    for body in (REQUEST.encode(), REQUEST.replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n"):
        reply = server.infer("m", body)
        assert (reply.data, reply.json["id"]) == ([3, 4], "café 猫")
    assert server.infer("m", asking([[1]], priority=1.0)).data == [2]
    assert "timeout" in server.infer("spin", spinning(FOREVER, timeout=0.02 * 1e6)).error(504)
    for wrong in (1.5, -1.0, 1e300, "1"):
        assert "a whole number" in server.infer("m", asking([[1]], priority=wrong)).error(400)


def test_a_mistake_in_json_is_given_its_line(serve):
    server = serve({"m.onnx": times(2)})
    last = REQUEST.count("\n") + 1
    mistakes = {
        "at line 2: ": REQUEST.replace("{\n", "{\n// a comment\n", 1).encode(),
        f"at line {last}: ": REQUEST.replace('猫"', '猫",').encode(),
        f"at line {last - 1}: ": REQUEST.encode("cp1252", "replace"),
        "it must be UTF-8": REQUEST.encode("utf-16"),
    }
    for message, body in mistakes.items():
        assert message in server.infer("m", body).error(400)
