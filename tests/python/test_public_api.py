"""The package's public names and signatures are those that are promised, and are explained."""

import inspect

import public_api


def test_the_names_and_signatures_are_those_in_the_list():
    """A line may be added to the list. None may be changed or removed: docs/compatibility.md."""
    assert [str(name) for name in public_api.names()] == public_api.LIST.read_text().splitlines()


def test_every_module_class_and_call_has_a_docstring():
    described = {module.__name__: module for module in public_api.modules()}
    described |= {str(name): name.value for name in public_api.names() if name.value is not None}
    # A layer is described by its class, and its `forward` by the one that it overrides.
    bare = [
        name
        for name, value in described.items()
        if not (inspect.getdoc(value) if ".forward(" in name else value.__doc__)
    ]
    assert not bare


def test_a_public_module_defines_nothing_public_outside_its_list():
    for module in public_api.modules():
        defined = {
            name
            for name, value in vars(module).items()
            if name[0] != "_" and getattr(value, "__module__", None) == module.__name__
        }
        assert defined <= set(module.__all__), module.__name__
