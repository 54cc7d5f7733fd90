"""Lists the package's public names. Run it to write public_api.txt anew, after adding one."""

import enum
import functools
import importlib
import inspect
import sys
import types
from pathlib import Path
from typing import NamedTuple

import pytest

import sluice

LIST = Path(__file__).with_suffix(".txt")

# Callers get these from Sluice, and never make or subclass one.
MADE_BY_SLUICE = {"BackendRep", "Channel", "Future", "Model", "OnnxModule", "Optimizer", "Tensor"}
MADE_BY_SLUICE |= {"IOBinding", "OrtValue", "Stateful"}

# What Python itself puts in a class, and so varies with its version.
MACHINERY = {"__init__", "__new__", "__getnewargs__", "__repr__", "__eq__", "__hash__"}
MACHINERY |= {"__setattr__", "__delattr__", "__subclasshook__", "__replace__", "__format__"}
MACHINERY |= {"__annotate__", "__annotate_func__"}


class Name(NamedTuple):
    module: str
    path: str  # such as "Model.run"
    form: str  # its signature, or what kind of thing it is
    value: object = None  # None for a field, which its class describes

    def __str__(self):
        return f"{self.module}.{self.path}{self.form}"


@functools.cache
def modules():
    root = Path(sluice.__file__).parent
    paths = (path.relative_to(root.parent).with_suffix("") for path in root.rglob("*.py"))
    found = sorted(".".join(path.parts).removesuffix(".__init__") for path in paths)
    # Ray is not among the tests' packages, and sluice.ray does not use it until it is called.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "ray", types.ModuleType("ray"))
        return [importlib.import_module(name) for name in found if "._" not in name]


def signature(function, skipped=0):
    if not inspect.isfunction(function) and not inspect.ismethod(function):
        return "()"  # the extension's public methods take nothing
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def own_classes(kind):
    return [each for each in kind.__mro__ if each.__module__.startswith("sluice")]


def fields(kind):
    """A tuple's are in their order."""
    names = [name for each in own_classes(kind) for name in inspect.get_annotations(each)]
    return names if issubclass(kind, tuple) else sorted(set(names))


def members(kind):
    """Yields the name, form and value of all but what it inherits from another public class."""
    if issubclass(kind, enum.Enum):
        yield from ((each.name, f" = {each.value}", None) for each in kind)
        return
    inherited = {name for base in public_bases(kind) for name in dir(base)}
    declared = [name for name in fields(kind) if name[0] != "_" and name not in inherited]
    yield from ((name, "", None) for name in declared)
    defined = {name for each in own_classes(kind) for name in vars(each)} - inherited
    for name in sorted((defined | vars(kind).keys()) - set(declared) - MACHINERY):
        value = inspect.getattr_static(kind, name)
        if name.startswith("__") and inspect.isroutine(value):
            yield name, "", None
        elif name.startswith("_"):
            continue
        elif isinstance(value, classmethod | staticmethod):
            yield name, signature(getattr(kind, name)), value.__func__
        elif inspect.ismemberdescriptor(value):
            yield name, "", None
        elif inspect.isdatadescriptor(value):
            yield name, "" if getattr(value, "fset", None) else ", read-only", value
        else:
            yield name, signature(value, skipped=1), value


def public_bases(kind):
    named = {value for module in modules() for value in exported(module).values()}
    return [base for base in kind.__bases__ if base in named]


def class_form(kind):
    is_made = inspect.isfunction(kind.__init__) and kind.__name__ not in MADE_BY_SLUICE
    is_made = is_made and not issubclass(kind, enum.Enum)
    form = signature(kind.__init__, skipped=1) if is_made else ""
    named = public_bases(kind)
    bases = [base for base in kind.__bases__ if base in named or base not in own_classes(kind)]
    listed = ", ".join(base.__name__ for base in bases if base is not object)
    return f"{form}: class" + (f" of {listed}" if listed else "")


def exported(module):
    return {name: getattr(module, name) for name in module.__all__}


def names():
    first_names = {}
    for module in modules():
        for name, value in sorted(exported(module).items()):
            first = first_names.setdefault(value, f"{module.__name__}.{name}")
            if first != f"{module.__name__}.{name}":
                yield Name(module.__name__, name, f" is {first}", value)
            elif inspect.ismodule(value):
                yield Name(module.__name__, name, ": module", value)
            elif inspect.isclass(value):
                yield Name(module.__name__, name, class_form(value), value)
                for member, form, defined in members(value):
                    yield Name(module.__name__, f"{name}.{member}", form, defined)
            else:
                yield Name(module.__name__, name, signature(value), value)


if __name__ == "__main__":
    LIST.write_text("".join(f"{name}\n" for name in names()))
