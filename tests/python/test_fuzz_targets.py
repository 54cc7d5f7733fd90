"""The fuzz targets take their seeds to the end, and survive them cut short. `make fuzz` fuzzes."""

import subprocess

import fuzz_seeds
import pytest


@pytest.mark.parametrize("target", fuzz_seeds.SEEDS)
def test_a_target_accepts_its_seeds_and_not_their_halves(
    target, executable, native_environment, tmp_path
):
    program = executable.parent / "tests" / "fuzz" / f"fuzz_{target}"
    if not program.exists():
        pytest.skip(f"{program} has not been built")
    seeds = set(fuzz_seeds.random_models(10) if target == "onnx" else fuzz_seeds.SEEDS[target]())

    def accepted_share(name, inputs):
        fuzz_seeds.write_seeds(tmp_path / name, inputs)
        files = list((tmp_path / name).iterdir())
        result = subprocess.run(
            [program, *files], env=native_environment, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0, result.stderr
        return int(result.stdout.split()[0]) / len(files)

    # A model may refuse the inputs that are made up for it.
    assert accepted_share("whole", seeds) > 0.7
    assert accepted_share("halves", [seed[: len(seed) // 2] for seed in seeds]) < 0.1
    assert fuzz_seeds.dictionary(target).count("\n") > 10
