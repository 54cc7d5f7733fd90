"""One limit, shared by many shapes, models and threads, and changed while they run."""

import pytest

import sluice


def test_the_limit_is_set_in_the_forms_that_the_constructor_takes():
    with sluice.Runtime(memory="8M", direct_io=True) as runtime:
        assert runtime.memory == 8 << 20
        for given, limit in [("1.5 GiB", 3 << 29), (None, None), (4 << 20, 4 << 20)]:
            runtime.memory = given
            assert runtime.memory == runtime.stats()["memory_limit"] == limit
        for wrong in [0, -1, "plenty", 1.5]:
            with pytest.raises(sluice.ArgumentError):
                runtime.memory = wrong
        with pytest.raises(sluice.BudgetError) as refusal:
            runtime.memory = 1
        assert runtime.memory == 4 << 20 and runtime.stats()["bytes_spilled"] == 0
        runtime.memory = refusal.value.minimum_bytes
    with pytest.raises(sluice.StateError):
        runtime.memory = "8M"
