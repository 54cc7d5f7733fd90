"""Modules: trees of layers, found through their attributes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from sluice._state import assign_state
from sluice._tensor import Tensor


def _walk(name: str, value: object, seen: set[int]) -> Iterator[tuple[str, object]]:
    """Yields each module and tensor once, under its first name."""
    if id(value) in seen or not isinstance(value, Module | Tensor | list | tuple | dict):
        return
    seen.add(id(value))
    if isinstance(value, Module | Tensor):
        yield name, value
    if isinstance(value, Tensor):
        return
    members = value._members() if isinstance(value, Module) else value
    for key, member in members.items() if isinstance(members, dict) else enumerate(members):
        yield from _walk(f"{name}.{key}" if name else str(key), member, seen)


class Module:
    """A subclass defines `forward`, and keeps its tensors and layers in attributes.

    Lists, tuples and dicts of them are found too.
    """

    training: bool = True

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """Computes the result. Calling the module calls this."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.forward(*inputs, **options)

    if not TYPE_CHECKING:  # which would take this to allow any attribute

        def __setattr__(self, name: str, value: object) -> None:
            # Not inherited: a subclass may keep attributes of these names for its own use.
            if name in vars(type(self)).get("_FIXED", ()):
                raise AttributeError(f"a {type(self).__name__}'s {name} is fixed when it is made")
            super().__setattr__(name, value)

    def _members(self) -> dict[str, Any]:
        return dict(vars(self))

    def state_dict(self) -> dict[str, Tensor]:
        """Returns its live tensors by name: parameters, frozen or not, and running statistics."""
        return {name: x for name, x in _walk("", self, set()) if isinstance(x, Tensor)}

    def parameters(self) -> dict[str, Tensor]:
        """Returns its live parameters by name, frozen ones included. A tied one appears once."""
        return {name: x for name, x in self.state_dict().items() if x._is_parameter}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Gives each tensor a new value, from tensors or arrays; or raises, and changes nothing."""
        assign_state(self.state_dict(), state)

    def train(self, mode: bool = True) -> Self:
        """Switches batch normalisation and dropout, in every layer within it."""
        for _, module in _walk("", self, set()):
            if isinstance(module, Module):
                module.training = bool(mode)
        return self

    def eval(self) -> Self:
        """Switches to inference. Gradients are still recorded."""
        return self.train(False)
