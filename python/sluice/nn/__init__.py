"""Layers and losses for models that are written by hand. Names and defaults are PyTorch's."""

from sluice._module import Module
from sluice.nn._functions import avg_pool2d, cross_entropy, gelu, max_pool2d, mse_loss, relu
from sluice.nn._layers import (
    BatchNorm2d,
    Conv2d,
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    MultiheadAttention,
    Sequential,
)

__all__ = [
    "BatchNorm2d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "MultiheadAttention",
    "Sequential",
    "avg_pool2d",
    "cross_entropy",
    "gelu",
    "max_pool2d",
    "mse_loss",
    "relu",
]
