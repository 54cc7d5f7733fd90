"""Random graphs whose tensors are large enough to go in bands, be spilled and be recomputed."""

import math

import numpy as np
from onnx import helper
from random_graphs import RandomGraph, Value, changed


class LargeGraph(RandomGraph):
    """Adds the operators whose footprints are odd: wide, empty, or moving backwards."""

    most_elements = 600_000

    def moves(self):
        moves = [self.conv, self.conv_transpose, self.resize, self.pad, self.tile, self.scan]
        return [*super().moves(), *moves, self.skip, self.skip, self.statistics, self.wide_weight]

    def any_shape(self):
        batch, width = self.pick(1, 1, 2, 3), self.pick(3, 8, 16, 24, 33)
        points = self.random.randint(self.most_elements // 8, self.most_elements // 2) // batch
        rows = self.pick(31, 64, 97, 128)
        image = batch, width, rows, points // width // rows
        tokens = batch, points // (width * 4), width * 4
        heads = batch, 4, points // (width * 16), width * 4
        return self.pick(image, image, image, tokens, tokens[1:], heads, (points,))

    def fits(self, shape):
        return 0 < math.prod(shape) <= self.most_elements

    def windows(self, x, kernel):
        count = x.rank - 2
        strides = [self.pick(1, 1, 1, 2, 3) for _ in range(count)]
        dilation = self.pick(1, 1, 2) if min(x.shape[2:]) > 4 else 1
        reach = (kernel - 1) * dilation + 1
        least = kernel // 2 if min(x.shape[2:]) < reach else 0
        pads = [self.random.randint(least, kernel - 1) for _ in range(2 * count)]
        sizes = [
            (size + pads[axis] + pads[axis + count] - reach) // strides[axis] + 1
            for axis, size in enumerate(x.shape[2:])
        ]
        geometry = {"kernel_shape": [kernel] * count, "dilations": [dilation] * count}
        return sizes, geometry | {"strides": strides, "pads": pads}

    def conv_transpose(self, x):
        if x.rank not in (3, 4) or x.size == 0 or x.shape[1] > 200:
            return None
        channels, count = x.shape[1], x.rank - 2
        kernel, stride = self.pick((2, 2), (3, 2), (3, 1), (1, 2), (4, 2), (2, 3))
        group = self.pick(1, 1, channels)
        outputs, pad = group * self.pick(1, 4, 8) ** (group == 1), self.pick(0, (kernel - 1) // 2)
        sizes = [(size - 1) * stride + kernel - 2 * pad for size in x.shape[2:]]
        if not self.fits(shape := [x.shape[0], outputs, *sizes]):
            return None
        weight = self.fresh([channels, outputs // group] + [kernel] * count, channels**-0.5)
        attributes = {"group": group, "strides": [stride] * count, "pads": [pad] * 2 * count}
        return self.finish(self.add("ConvTranspose", [x, weight], shape, **attributes), 1)

    def resize(self, x, shape=None):
        if x.rank != 4 or x.size == 0:
            return None
        scale = self.pick(0.3, 0.5, 1.4, 2)
        shape = shape or [*x.shape[:2], *(math.ceil(size * scale) for size in x.shape[2:])]
        if not self.fits(shape):
            return None
        absent = Value("", ())
        return self.add(
            "Resize",
            [x, absent, absent, self.ints(*shape)],
            shape,
            mode=self.pick("nearest", "linear", "cubic"),
            coordinate_transformation_mode=self.pick("half_pixel", "asymmetric", "align_corners"),
        )

    def pad(self, x):
        pads = [self.pick(0, 0, 1, 2, size // 3, -(size // 4)) for size in 2 * x.shape]
        pads = [min(pad, size // 3) for pad, size in zip(pads, 2 * x.shape, strict=True)]
        shape = [size + pads[axis] + pads[axis + x.rank] for axis, size in enumerate(x.shape)]
        if x.rank == 0 or not self.fits(shape):
            return None
        mode = self.pick("constant", "reflect", "wrap", "edge")
        return self.add("Pad", [x, self.ints(*pads)], shape, mode=mode)

    def tile(self, x):
        repeats = [self.pick(1, 1, 2) for _ in x.shape]
        shape = [size * times for size, times in zip(x.shape, repeats, strict=True)]
        if x.rank == 0 or not self.fits(shape):
            return None
        return self.add("Tile", [x, self.ints(*repeats)], shape)

    def scan(self, x):
        if x.rank == 0 or x.size == 0:
            return None
        axis = self.given(np.int64(self.random.randrange(x.rank)))
        total = self.add("CumSum", [x, axis], x.shape, reverse=self.pick(0, 1))
        return self.add("Sin", [total], x.shape)

    def statistics(self, x):
        """One node with several outputs, all of which are used."""
        if x.rank < 2 or x.size == 0:
            return None
        y, mean, scale = (f"v{len(self.nodes)}_{i}" for i in range(3))
        inputs = [x.name, self.leaf(x.shape[-1:]).name]
        self.nodes.append(helper.make_node("LayerNormalization", inputs, [y, mean, scale]))
        self.values += [Value(name, changed(x.shape, -1, 1)) for name in (mean, scale)]
        return self.add("Add", [Value(y, x.shape), self.values[-2]], x.shape)

    def wide_weight(self, x):
        """Out and back through weights that are larger than the least window."""
        if x.rank < 2 or x.size == 0:
            return None
        rows = min(self.pick(70, 300), x.size // 640)
        if rows == 0:
            return None
        flat = self.add("Reshape", [x, self.ints(-1)], [x.size], False)
        flat = self.add("Slice", [flat, self.ints(0), self.ints(rows * 640)], [rows * 640], False)
        y = self.add("Reshape", [flat, self.ints(rows, 640)], [rows, 640])
        for _ in range(2):
            weight = self.leaf([640, 640], 0.04, fed=False)
            y = self.finish(self.add("MatMul", [y, weight], y.shape), -1)
        return y

    def skip(self, x):
        """A value that waits while others are worked on, as in a U-Net."""
        y = x = self.pick(self.unary, self.conv, self.norm)(x) or x
        for _ in range(self.random.randint(1, 4)):
            y = self.pick(self.conv, self.pool, self.norm, self.product, self.scan)(y) or y
        if x.rank == y.rank == 4 and x.shape[2:] != y.shape[2:]:
            y = self.resize(y, y.shape[:2] + x.shape[2:]) or y
        if x.rank == y.rank > 1 and changed(x.shape, 1, 0) == changed(y.shape, 1, 0):
            shape = changed(x.shape, 1, x.shape[1] + y.shape[1])
            if self.fits(shape):
                return self.add("Concat", [x, y], shape, axis=1)
        shape = self.joint_shape(x, y)
        return y if shape is None else self.add("Add", [x, y], shape)
