"""A model's inputs, outputs and metadata, in onnxruntime's terms."""

from collections.abc import Mapping
from dataclasses import dataclass

import sluice

_RENAMED = {"float32": "float", "float64": "double"}


def tensor_type(dtype: object) -> str:
    """Such as "tensor(float)", from a NumPy type or its name."""
    name = str(dtype)
    return f"tensor({_RENAMED.get(name, name.replace('_', ''))})"


@dataclass(frozen=True)
class NodeArg:
    """A free dimension is its name, or None. The shape is empty if the rank is not declared."""

    name: str
    type: str
    shape: list[int | str | None]


def describe_port(port: sluice.Port, lengths: Mapping[str, int]) -> NodeArg:
    """`lengths` replace the named dimensions that they cover."""
    kind = tensor_type(port.dtype)
    shape = [lengths.get(dim, dim) if isinstance(dim, str) else dim for dim in port.shape or ()]
    if port.kind == "sequence":
        kind, shape = f"seq({kind})", []
    return NodeArg(port.name, f"optional({kind})" if port.optional else kind, shape)


@dataclass
class ModelMetadata:
    """What a model's file says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def describe_model(model: sluice.Model) -> ModelMetadata:
    return ModelMetadata(
        model.producer_name,
        model.graph_name,
        model.domain,
        model.description,
        model.graph_description,
        model.version,
        dict(model.metadata),
    )
