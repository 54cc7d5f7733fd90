"""The layers. Their weights are drawn on the channel, from its seed, by PyTorch's distributions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sluice._channel import Channel
from sluice._convert import whole_number
from sluice._errors import ArgumentError, DTypeError
from sluice._gradients import no_grad
from sluice._issue import LARGEST, issue
from sluice._module import Module
from sluice._state import real_number, update_unless_failed, vector
from sluice._tensor import Tensor
from sluice.nn._functions import Pair, pair, tensor


def _size(value: int, what: str) -> int:
    return whole_number(value, what, 1, LARGEST)


def _make(channel: Channel, op: str, *inputs: object, **attributes: Any) -> Tensor:
    if not isinstance(channel, Channel):
        raise DTypeError(f"a layer takes its Channel first, not {channel!r:.80}")
    made: Tensor = channel.apply(op, *inputs, **attributes)
    made.requires_grad = True
    return made


def _uniform(channel: Channel, bound: float, *shape: int) -> Tensor:
    return _make(channel, "RandomUniform", shape=shape, low=-bound, high=bound)


def _filled(channel: Channel, value: float, *shape: int) -> Tensor:
    return _make(channel, "ConstantOfShape", shape, value=np.float32(value))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    shape, (outputs, inputs) = tensor(x).shape, weight.shape
    if shape[-1:] != (inputs,):
        raise ArgumentError(f"the input is {list(shape)}; the layer takes [..., {inputs}]")
    rows = x.reshape(math.prod(shape[:-1]), inputs)
    y: Tensor = x.channel.apply("Gemm", rows, weight, bias, transB=1)
    return y.reshape(*shape[:-1], outputs)


class Linear(Module):
    """x @ weight.T + bias, over the last axis."""

    _FIXED = ("in_features", "out_features")

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self, channel: Channel, in_features: int, out_features: int, bias: bool = True
    ) -> None:
        inputs, outputs = _size(in_features, "in_features"), _size(out_features, "out_features")
        self.weight = _uniform(channel, inputs**-0.5, outputs, inputs)
        self.bias = _uniform(channel, inputs**-0.5, outputs) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return _linear(x, self.weight, self.bias)


class Conv2d(Module):
    """A convolution of [batch, channels, height, width], padded with zeros."""

    _FIXED = (
        "in_channels",
        "out_channels",
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "groups",
    )

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self,
        channel: Channel,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        inputs, outputs = _size(in_channels, "in_channels"), _size(out_channels, "out_channels")
        if inputs % _size(groups, "groups") or outputs % groups:
            raise ArgumentError(f"{groups} groups must divide {inputs} and {outputs} channels")
        self._attributes: dict[str, Any] = {
            "strides": pair(stride, "stride"),
            "pads": pair(padding, "padding", 0) * 2,
            "dilations": pair(dilation, "dilation"),
            "group": groups,
        }
        window = inputs // groups, *pair(kernel_size, "kernel_size")
        bound = math.prod(window) ** -0.5
        self.weight = _uniform(channel, bound, outputs, *window)
        self.bias = _uniform(channel, bound, outputs) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        bias = [] if self.bias is None else [self.bias]
        return issue("Conv", tensor(x), self.weight, *bias, **self._attributes)


class BatchNorm2d(Module):
    """As in PyTorch, `momentum` is the new batch's weight and the running variance is unbiased."""

    _FIXED = ("num_features", "eps", "momentum")

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self, channel: Channel, num_features: int, eps: float = 1e-5, momentum: float = 0.1
    ) -> None:
        size = _size(num_features, "num_features")
        self._eps = real_number(eps, "eps")
        self._momentum = real_number(momentum, "momentum", most=1)
        self.weight = _filled(channel, 1, size)
        self.bias = _filled(channel, 0, size)
        self.running_mean = self.bias.detach()
        self.running_var = self.weight.detach()
        self._unused = self.bias.detach()  # in place of the statistics, in training

    def _members(self) -> dict[str, Any]:
        return {name: x for name, x in super()._members().items() if name != "_unused"}

    def forward(self, x: Tensor) -> Tensor:
        shape, channel, size = tensor(x).shape, x.channel, len(self.weight)
        if len(shape) != 4 or shape[1] != size or x.dtype != self.weight.dtype:
            raise ArgumentError(
                f"the input is {x.dtype} {list(shape)}; "
                f"the layer takes {self.weight.dtype} [batch, {size}, height, width]"
            )
        inputs = x, self.weight, self.bias
        if not self.training:
            statistics = self.running_mean, self.running_var
            return issue("BatchNormalization", *inputs, *statistics, epsilon=self._eps)
        count = math.prod(shape) // size
        if count < 2:
            raise ArgumentError(f"training needs two values or more a channel, not {list(shape)}")
        results: tuple[Tensor, ...] = channel.apply(
            "BatchNormalization",
            *(*inputs, self._unused, self._unused),
            outputs=3,
            epsilon=self._eps,
            momentum=0.0,  # so that it gives the batch's own moments
            training_mode=1,
        )
        y, mean, variance = results
        with no_grad():
            numbers = vector(channel, self._momentum, 1)
            update_unless_failed(b"MovingAverage", self.running_mean, numbers, mean)
            numbers = vector(channel, self._momentum, count / (count - 1))
            update_unless_failed(b"MovingAverage", self.running_var, numbers, variance)
        return y


class LayerNorm(Module):
    """Normalises over the last axes, which have `normalized_shape`."""

    _FIXED = ("normalized_shape", "eps")

    weight: Tensor
    bias: Tensor

    def __init__(
        self, channel: Channel, normalized_shape: int | Sequence[int], eps: float = 1e-5
    ) -> None:
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        shape = [_size(size, "normalized_shape") for size in sizes]
        self._eps = real_number(eps, "eps")
        self.weight = _filled(channel, 1, *shape)
        self.bias = _filled(channel, 0, *shape)

    def forward(self, x: Tensor) -> Tensor:
        own = self.weight.shape
        if tensor(x).shape[-len(own) :] != own:
            raise ArgumentError(f"the input is {list(x.shape)}, and must end with {list(own)}")
        return issue(
            "LayerNormalization", x, self.weight, self.bias, axis=-len(own), epsilon=self._eps
        )


class Embedding(Module):
    """Looks up a row for each integer."""

    _FIXED = ("num_embeddings", "embedding_dim")

    weight: Tensor

    def __init__(self, channel: Channel, num_embeddings: int, embedding_dim: int) -> None:
        shape = _size(num_embeddings, "num_embeddings"), _size(embedding_dim, "embedding_dim")
        self.weight = _make(channel, "RandomNormal", shape=shape)

    def forward(self, indices: Tensor) -> Tensor:
        return issue("Gather", self.weight, tensor(indices))


class Dropout(Module):
    """In training, zeroes each element with probability `p` and scales the rest up."""

    p: float

    def __init__(self, p: float = 0.5) -> None:
        self.p = real_number(p, "p", most=1, below=True)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.p:
            return x
        return issue("Dropout", tensor(x), np.float32(self.p), np.True_)


class MultiheadAttention(Module):
    """Attention over [batch, tokens, embed_dim]. `dropout` applies to its probabilities."""

    _FIXED = ("embed_dim", "num_heads")

    in_proj_weight: Tensor
    in_proj_bias: Tensor
    out_proj: Linear
    dropout: Dropout

    def __init__(
        self, channel: Channel, embed_dim: int, num_heads: int, dropout: float = 0.0
    ) -> None:
        width, self._heads = _size(embed_dim, "embed_dim"), _size(num_heads, "num_heads")
        if width % self._heads:
            raise ArgumentError(f"{num_heads} heads must divide embed_dim, which is {embed_dim}")
        self.dropout = Dropout(dropout)
        self.in_proj_weight = _uniform(channel, math.sqrt(6 / (4 * width)), 3 * width, width)
        self.in_proj_bias = _filled(channel, 0, 3 * width)
        self.out_proj = Linear(channel, width, width, bias=False)
        self.out_proj.bias = _filled(channel, 0, width)

    def _project(self, x: Tensor, part: int) -> Tensor:
        """Returns [batch, heads, tokens, width of a head]."""
        width = self.in_proj_weight.shape[1]
        if tensor(x).ndim != 3:
            raise ArgumentError(f"the input is {list(x.shape)}, not [batch, tokens, {width}]")
        rows = slice(part * width, (part + 1) * width)
        y = _linear(x, self.in_proj_weight[rows], self.in_proj_bias[rows])
        return y.reshape(*x.shape[:2], self._heads, width // self._heads).transpose(0, 2, 1, 3)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        *,
        key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """`key` is by default `query`, and `value` is `key`. Returns only the output.

        `key_padding_mask` is bool [batch, keys], and true at the keys to ignore.
        """
        key = query if key is None else key
        sources = query, key, key if value is None else value
        q, k, v = (self._project(x, part) for part, x in enumerate(sources))
        scores = (q * q.shape[-1] ** -0.5) @ k.transpose(0, 1, 3, 2)
        lowest = np.finfo(np.float32).min
        if is_causal:
            seen = query.channel.put(np.tri(*scores.shape[-2:], dtype=np.bool_))
            scores = issue("Where", seen, scores, lowest)
        if key_padding_mask is not None:
            mask = tensor(key_padding_mask, "key_padding_mask")
            if mask.dtype != bool or mask.shape != key.shape[:2]:
                raise ArgumentError(
                    f"key_padding_mask is {mask.dtype} {list(mask.shape)}, "
                    f"and must be bool {list(key.shape[:2])}"
                )
            scores = issue("Where", mask[:, None, None, :], lowest, scores)
        mixed = self.dropout(issue("Softmax", scores, axis=-1)) @ v
        y: Tensor = self.out_proj(mixed.transpose(0, 2, 1, 3).reshape(query.shape))
        return y


class Sequential(Module):
    """Calls layers, or plain functions, one on the result of another."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for number, layer in enumerate(layers):
            if not callable(layer):
                raise DTypeError(
                    f"layer {number} is a {type(layer).__name__}, and cannot be called"
                )
        self._layers = layers

    def _members(self) -> dict[str, Any]:
        return {str(i): layer for i, layer in enumerate(self._layers)} | super()._members()

    def __len__(self) -> int:
        return len(self._layers)

    def __getitem__(self, index: int) -> Any:
        return self._layers[index]

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x
