"""Makes a graph from a seed, with inputs for it."""

import math
import random
from typing import NamedTuple

import graphs
import numpy as np
from onnx import helper


class Value(NamedTuple):
    name: str
    shape: tuple

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def rank(self):
        return len(self.shape)


class RandomGraph:
    """Grows a graph by moves. Each takes a value and returns a new one, or None if it cannot.

    Every function is continuous and values stay near 1, so that one tolerance serves all graphs.
    """

    most_elements = 200_000

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.generator = np.random.default_rng(seed)
        self.nodes, self.feeds, self.constants, self.values = [], {}, {}, []
        # Large tensors are tiled, overlap as branches, and have weights that stay in the file.
        self.sizes = (1, 3, 8, 17, 32, 48, 70, 130) if seed % 2 else (1, 1, 2, 3, 4, 5, 8, 17)
        moves = self.random.choices(self.moves(), k=8)  # a few, so that they meet each other often
        for _ in range(self.random.randint(1, 2)):
            self.values.append(self.leaf(self.any_shape(), fed=True))
        for _ in range(self.random.randint(2, 16)):
            source = self.values[-1] if self.chance(0.65) else self.pick(*self.values)
            self.pick(*moves, self.binary)(source)
        self.outputs = self.choose_outputs()

    def moves(self):
        moves = [self.unary, self.binary, self.binary, self.view, self.view, self.product]
        moves += [self.gemm, self.conv, self.pool, self.concat, self.norm, self.reduce]
        return [
            *moves,
            self.select,
            self.gather,
            self.attention,
            self.branches,
            self.resize_by_data,
        ]

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def any_shape(self):
        rank = self.pick(0, 1, 2, 2, 2, 3, 3, 4, 4, 4, 4, 5)
        shape = [self.pick(*self.sizes) for _ in range(rank)]
        while math.prod(shape) > self.most_elements // 2:
            shape[0 if shape[0] > 2 else shape.index(max(shape))] //= 2
        if shape and self.chance(0.04):
            shape[self.random.randrange(rank)] = 0
        return tuple(shape)

    def given(self, array, fed=False):
        name = f"g{len(self.feeds) + len(self.constants)}"
        (self.feeds if fed else self.constants)[name] = np.asarray(array)
        return Value(name, np.shape(array))

    def ints(self, *numbers):
        return self.given(np.array(numbers, np.int64))

    def scalar(self, number):
        return self.given(np.float32(number))

    def leaf(self, shape, scale=1.0, fed=None):
        array = self.generator.standard_normal(shape, np.float32) * np.float32(scale)
        return self.given(array, self.chance(0.25) if fed is None else fed)

    def add(self, operator, inputs, shape, shared=True, **attributes):
        value = Value(f"v{len(self.nodes)}", tuple(shape))
        names = [each.name for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [value.name], **attributes))
        if shared:
            self.values.append(value)
        return value

    def fresh(self, shape, scale=1.0):
        """A new input or constant, often seen through a view."""
        shape, rank = tuple(shape), len(shape)
        form = self.pick("plain", "plain", "transposed", "sliced", "flat", "cast", "expanded")
        if form == "plain" or rank == 0 or 0 in shape:
            return self.leaf(shape, scale)
        if form == "transposed":
            perm = self.random.sample(range(rank), rank)
            source = self.leaf([shape[perm.index(axis)] for axis in range(rank)], scale)
            return self.add("Transpose", [source], shape, False, perm=perm)
        if form == "flat":
            source = self.leaf([math.prod(shape)], scale)
            return self.add("Reshape", [source, self.ints(*shape)], shape, False)
        if form == "cast":
            half = (self.generator.standard_normal(shape) * scale).astype(np.float16)
            return self.add("Cast", [self.given(half)], shape, False, to=1)
        axis = self.random.randrange(rank)
        if form == "expanded":
            source = self.leaf(changed(shape, axis, 1), scale / shape[axis] ** 0.5)
            return self.add("Expand", [source, self.ints(*shape)], shape, False)
        step, margin = self.pick(1, 1, 2, -1), self.pick(0, 1, 5)
        reach = shape[axis] * abs(step)
        source = self.leaf(changed(shape, axis, margin + reach + 2), scale)
        bounds = (margin, margin + reach) if step > 0 else (margin + reach, margin)
        return self.add("Slice", [source, *map(self.ints, (*bounds, axis, step))], shape, False)

    def like(self, shape):
        """A value of exactly this shape, an old one if possible."""
        old = [value for value in self.values if value.shape == tuple(shape)]
        return self.pick(*old) if old and self.chance(0.7) else self.fresh(shape)

    def joint_shape(self, a, b):
        try:
            shape = np.broadcast_shapes(a.shape, b.shape)
        except ValueError:
            return None
        return shape if math.prod(shape) <= max(self.most_elements, a.size, b.size) else None

    def partner(self, x):
        """A value that broadcasts with x."""
        old = [value for value in self.values if self.joint_shape(value, x) is not None]
        if old and self.chance(0.55):
            return self.pick(*old)
        shape = [size if self.chance(0.6) else 1 for size in x.shape]
        shape = shape[self.random.randint(0, x.rank) :] if self.chance(0.5) else shape
        widens = x.size < 1000 and x.rank < 5 and self.chance(0.1)
        return self.fresh([2, *x.shape] if widens else shape)

    def clamp(self, x):
        if self.chance(0.6):
            return self.add("Relu", [x], x.shape)
        return self.add("Clip", [x, self.scalar(-0.5), self.scalar(self.pick(0.75, 6))], x.shape)

    def unary(self, x):
        name = self.pick("Neg", "Abs", "Tanh", "Sigmoid", "Erf", "LeakyRelu", "Gelu", "Sin", "", "")
        return self.add(name, [x], x.shape) if name else self.clamp(x)

    def binary(self, x):
        name = self.pick("Add", "Add", "Sub", "Mul", "Div", "Max", "Min")
        other = self.partner(x)
        shape = self.joint_shape(x, other)
        if name in ("Mul", "Div"):
            other = self.add("Sigmoid" if name == "Div" else "Tanh", [other], other.shape)
        if name == "Div":
            other = self.add("Add", [other, self.scalar(0.5)], other.shape)
        return self.add(
            name, [x, other] if name == "Div" or self.chance(0.5) else [other, x], shape
        )

    def select(self, x):
        other = self.like(x.shape)
        larger = self.add("Greater", [x, other], x.shape, False)
        return self.add("Where", [larger, x, other], x.shape)

    def view(self, x):
        if x.rank == 0:
            return self.add("Unsqueeze", [x, self.ints(0)], [1])
        return self.pick(self.transpose, self.reshape, self.slice, self.split, self.expand)(x)

    def transpose(self, x):
        perm = self.random.sample(range(x.rank), x.rank)
        return self.add("Transpose", [x], [x.shape[axis] for axis in perm], perm=perm)

    def factors(self, size):
        shape = []
        for _ in range(self.random.randint(0, 3)):
            shape.append(self.pick(*(n for n in range(1, 71) if size % n == 0)))
            size //= shape[-1]
        return [*shape, size]

    def reshape(self, x):
        shape = [] if x.size == 1 else self.factors(x.size)
        return self.add("Reshape", [x, self.ints(*shape)], shape, allowzero=1)

    def slice(self, x):
        axis, step = self.random.randrange(x.rank), self.pick(1, 1, 2, -1, -3)
        size = x.shape[axis]
        if size == 0:
            return None
        low, high = self.random.randint(0, size // 3), size - self.random.randint(0, size // 3)
        high = low if self.chance(0.05) else high
        start, end = (low, high) if step > 0 else (high, low)
        shape = changed(x.shape, axis, len(range(size)[start:end:step]))
        return self.add("Slice", [x, *map(self.ints, (start, end, axis, step))], shape)

    def split(self, x):
        axis = self.random.randrange(x.rank)
        if x.shape[axis] < 2:
            return None
        first = self.pick(x.shape[axis] // 2, 1)
        sizes = first, x.shape[axis] - first
        parts = [
            Value(f"v{len(self.nodes)}_{i}", changed(x.shape, axis, size))
            for i, size in enumerate(sizes)
        ]
        inputs = [x.name, self.ints(*sizes).name]
        self.nodes.append(helper.make_node("Split", inputs, [p.name for p in parts], axis=axis))
        self.values += parts
        return parts[-1]

    def expand(self, x):
        shape = [3 if size == 1 else size for size in (1, *x.shape)[x.rank > 3 :]]
        if not 0 < math.prod(shape) <= self.most_elements:
            return None
        return self.add("Expand", [x, self.ints(*shape)], shape)

    def resize_by_data(self, x):
        """A shape that is computed from an input's contents ends a segment."""
        if x.size == 0:
            return None
        shape = self.factors(x.size) if self.chance(0.5) or x.rank == 0 else x.shape
        sizes = self.given(-np.array(shape, np.int64), fed=True)
        return self.add("Reshape", [x, self.add("Neg", [sizes], sizes.shape, False)], shape)

    def finish(self, y, column_axis):
        """What a product's kernel can take over, in any order and any number of times."""
        for _ in range(self.random.randint(0, 4)):
            kind = self.pick("bias", "residual", "clamp", "other")
            if kind == "clamp":
                y = self.clamp(y)
            elif kind == "other" or y.rank == 0:
                y = self.unary(y)
            else:
                axis = column_axis % y.rank if self.chance(0.8) else self.random.randrange(y.rank)
                bias = (y.shape[axis],) + (1,) * (y.rank - 1 - axis)
                other = self.like(bias if kind == "bias" else y.shape)
                y = self.add("Add", self.random.sample([y, other], 2), y.shape)
        return y

    def columns_for(self, rows, depth):
        columns = self.pick(depth, *self.sizes[-5:])
        return columns if max(rows, depth) * columns <= self.most_elements else 1

    def product(self, x):
        if x.rank == 0 or x.size == 0:
            return None
        depth = x.shape[-1]
        columns = self.columns_for(x.size // depth, depth)
        form = self.pick("matrix", "matrix", "matrix", "batch", "vector", "left")
        if form == "vector":
            inputs, shape = [x, self.fresh([depth], depth**-0.5)], x.shape[:-1]
        elif form == "left" and x.rank > 1:
            depth = x.shape[-2]
            rows = self.columns_for(x.size // depth, depth)
            inputs, shape = [self.fresh([rows, depth], depth**-0.5), x], changed(x.shape, -2, rows)
        else:
            batch = [self.pick(size, 1) for size in x.shape[:-2]] if form == "batch" else []
            batch = batch if math.prod(batch) * depth * columns <= self.most_elements else []
            inputs = [x, self.fresh([*batch, depth, columns], depth**-0.5)]
            shape = changed(x.shape, -1, columns)
        return self.finish(self.add("MatMul", inputs, shape), -1)

    def gemm(self, x):
        if x.size == 0:
            return None
        if x.rank != 2:
            matrix = math.prod(x.shape[:-1]), math.prod(x.shape[-1:])
            x = self.add("Reshape", [x, self.ints(*matrix)], matrix)
        flags = {"transA": self.pick(0, 0, 1), "transB": self.pick(0, 1)}
        rows, depth = x.shape[:: -1 if flags["transA"] else 1]
        columns = self.columns_for(rows, depth)
        inputs = [x, self.fresh((depth, columns)[:: -1 if flags["transB"] else 1], depth**-0.5)]
        if self.chance(0.6):
            inputs.append(self.like(self.pick((), (columns,), (rows, 1), (rows, columns))))
        flags |= {"alpha": self.pick(1.0, 1.0, 0.5), "beta": self.pick(1.0, 1.0, -0.5)}
        return self.finish(self.add("Gemm", inputs, (rows, columns), **flags), -1)

    def windows(self, x, kernel):
        stride, pad = self.pick(1, 1, 2), kernel // 2
        sizes = [(size + 2 * pad - kernel) // stride + 1 for size in x.shape[2:]]
        count = len(sizes)
        geometry = {"kernel_shape": [kernel] * count, "strides": [stride] * count}
        return sizes, geometry | {"pads": [pad] * 2 * count}

    def conv(self, x):
        if x.rank not in (3, 4) or x.size == 0 or x.shape[1] > 200:
            return None
        channels, kernel = x.shape[1], self.pick(1, 3)
        sizes, attributes = self.windows(x, kernel)
        group = self.pick(1, 1, channels, 2 - channels % 2)
        outputs = self.pick(channels, group * self.pick(1, 2, 16, 35))
        outputs = outputs if x.size // channels * outputs <= self.most_elements else channels
        shape = [outputs, channels // group] + [kernel] * len(sizes)
        inputs = [x, self.fresh(shape, math.prod(shape[1:]) ** -0.5)]
        inputs += [self.like([outputs])] if self.chance(0.5) else []
        y = self.add("Conv", inputs, [x.shape[0], outputs, *sizes], group=group, **attributes)
        return self.finish(self.batch_norm(y) if self.chance(0.25) else y, 1)

    def pool(self, x):
        if x.rank not in (3, 4) or x.size == 0:
            return None
        if self.chance(0.2):
            return self.add("GlobalAveragePool", [x], x.shape[:2] + (1,) * (x.rank - 2))
        sizes, attributes = self.windows(x, 3)
        name = self.pick("MaxPool", "AveragePool")
        return self.add(name, [x], [*x.shape[:2], *sizes], **attributes)

    def concat(self, x):
        if x.rank == 0 or x.size * 3 > self.most_elements:
            return None
        axis = self.random.randrange(x.rank)
        sizes = [self.pick(x.shape[axis], x.shape[axis], 1, 0) for _ in range(self.pick(1, 2))]
        parts = [x, *(self.like(changed(x.shape, axis, size)) for size in sizes)]
        self.random.shuffle(parts)
        shape = changed(x.shape, axis, x.shape[axis] + sum(sizes))
        return self.add("Concat", parts, shape, axis=axis)

    def batch_norm(self, x):
        statistics = [self.leaf(x.shape[1:2], fed=False) for _ in range(3)]
        variance = self.given(self.generator.uniform(1, 2, x.shape[1]).astype(np.float32))
        return self.add("BatchNormalization", [x, *statistics, variance], x.shape)

    def norm(self, x):
        if x.rank == 0 or x.size == 0:
            return None
        axis, kind = self.pick(-1, self.random.randrange(x.rank)), self.random.randrange(4)
        if kind == 0 and x.rank > 1:
            return self.batch_norm(x)
        if kind == 1 and x.rank > 2:
            inputs = [x, self.like(x.shape[1:2]), self.like(x.shape[1:2])]
            return self.add("InstanceNormalization", inputs, x.shape, epsilon=0.25)
        if kind == 2:
            return self.add("Softmax", [x], x.shape, axis=axis)
        inputs = [x] + [self.like(x.shape[axis:]) for _ in range(self.pick(1, 2))]
        return self.add("LayerNormalization", inputs, x.shape, axis=axis, epsilon=0.25)

    def reduce(self, x):
        if x.rank == 0:
            return None
        axis, keeps = self.random.randrange(x.rank), self.pick(0, 1, 1)
        name = self.pick("ReduceMean", "ReduceMax") if x.size else "ReduceSum"
        shape = x.shape[:axis] + (1,) * keeps + x.shape[axis + 1 :]
        return self.add(name, [x, self.ints(axis)], shape, keepdims=keeps)

    def gather(self, x):
        if x.rank == 0 or x.size == 0:
            return None
        axis = self.pick(0, self.random.randrange(x.rank))
        table = x if self.chance(0.5) else self.fresh(x.shape)
        size = x.shape[axis]
        indices = self.given(self.generator.integers(-size, size, size), self.chance(0.7))
        return self.add("Gather", [table, indices], x.shape, axis=axis)

    def attention(self, q):
        if q.rank < 2 or q.size == 0 or q.size // q.shape[-1] * q.shape[-2] > self.most_elements:
            return None
        q = self.add("Tanh", [q], q.shape)
        swapped = [*range(q.rank - 2), q.rank - 1, q.rank - 2]
        shape = [q.shape[axis] for axis in swapped]
        keys = self.add("Transpose", [self.like(q.shape)], shape, perm=swapped)
        y = self.add("MatMul", [q, keys], changed(q.shape, -1, q.shape[-2]), self.chance(0.1))
        y = self.add("Div", [y, self.scalar(q.shape[-1] ** 0.5)], y.shape, self.chance(0.1))
        if self.chance(0.6):
            mask = self.fresh([self.pick(size, 1) for size in y.shape])
            y = self.add("Add", self.random.sample([y, mask], 2), y.shape, self.chance(0.1))
        y = self.add("Softmax", [y], y.shape, self.chance(0.1), axis=self.pick(-1, -1, -1, -2))
        return self.add("MatMul", [y, self.like(q.shape)], q.shape)

    def branches(self, x):
        """Independent chains from one value, which a sum joins again."""
        total = None
        for _ in range(self.random.randint(2, 4)):
            y = x
            for _ in range(self.random.randint(1, 3)):
                y = self.pick(self.product, self.conv, self.norm, self.unary)(y) or y
            if total is not None and (shape := self.joint_shape(total, y)) is not None:
                y = self.add("Add", [total, y], shape)
            total = y
        return total

    def choose_outputs(self):
        read = {name for node in self.nodes for name in node.input}
        outputs = [v for v in self.values if v.name not in read or self.chance(0.06)]
        for _ in range(self.pick(0, 0, 1, 2)):
            other = self.pick(*outputs)
            kind = self.pick("twice", "view", "input", "constant")
            if kind == "twice":
                outputs.append(self.add("Identity", [other], other.shape))
            elif kind == "view":
                outputs.append(self.view(other) or other)
            else:
                outputs.append(self.values[0] if kind == "input" else self.fresh(other.shape))
        self.random.shuffle(outputs)
        return list(dict.fromkeys(value.name for value in outputs))

    def model(self):
        return graphs.make_model(self.nodes, self.feeds, self.outputs, self.constants)

    def reference_model(self):
        """ONNX Runtime wants a type for an output that no node makes, so these get a node."""
        copies = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in self.outputs]
        outputs = [node.output[0] for node in copies]
        return graphs.make_model(self.nodes + copies, self.feeds, outputs, self.constants)


def changed(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return tuple(shape)


def bits(outputs):
    return [(array.shape, array.tobytes()) for array in outputs.values()]
