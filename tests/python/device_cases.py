"""Single nodes that a plug-in's device must run, which between them reach every kernel."""

import numpy as np
from graphs import Known, ints, node_model, sample
from onnx import TensorProto

EDGES = np.float32([0, -0.0, 1, -1, 0.5, 2.5, -3.5, 30, -30, 1e-20, 1e20, np.inf, -np.inf, np.nan])
WHOLE = np.int64([0, 1, -1, 7, 2**62, -(2**63), 2**63 - 1])


def x(*shape, dtype=np.float32, seed=0):
    return sample(shape, dtype, seed + len(shape))


def case(op, *inputs, form="input", **attributes):
    return op, list(inputs), {"form": form, **attributes}


def conv(image, weights, *, bias=True, form="input", **attributes):
    biases = [Known(x(weights[0]))] if bias else []
    scaled = x(*weights) / np.float32(np.prod(weights[1:]) ** 0.5)
    return case("Conv", x(*image), Known(scaled), *biases, form=form, **attributes)


def product(op, *shapes, **attributes):
    return case(op, *(x(*shape, seed=i) / 4 for i, shape in enumerate(shapes)), **attributes)


# Each kernel takes PoCL about half a second to compile, so these share as few as they can.
COMMON = [
    case("Add", x(3, 1, 50), x(4, 1)),
    case("Add", x(3, 4, 5), x(3, 4, 5, seed=1), form="transposed"),
    case("Add", Known(x(70, 90)), x(90)),
    case("Where", x(5, 1, dtype=bool), x(5, 7), x(7)),
    case("Cast", WHOLE, to=TensorProto.FLOAT),
    case("Concat", x(2, 3, 4), x(2, 0, 4), x(2, 200, 4), axis=-2, form="strided"),
    case("Gather", x(6, 5, 4), np.int64([[0, -1], [4, 2]]), axis=1),
    case("Gather", Known(x(300, 40)), np.int64([[299, -300, 7]])),
    case("GatherElements", x(3, 5), np.int64([[4, -5], [1, 1]]), axis=1, form="transposed"),
    case("Softmax", x(3, 300)),
    case("Softmax", np.float32([[0, -np.inf, 1], [-np.inf] * 3, [np.nan, 0, 0], [1e30, 0, 0]])),
    case("Softmax", x(2, 3, 4), axis=1, opset=11),
    case("LogSoftmax", x(2, 5, 3), axis=1, form="strided"),
    case("LayerNormalization", x(2, 3, 200) + 100, x(200), x(200, seed=1)),
    case("LayerNormalization", x(2, 3, 20), x(3, 1), axis=1, epsilon=0.5),
    case("RMSNormalization", x(4, 33), x(33), opset=23),
    case("ReduceMean", x(2, 3, 4, 5), ints(0, -1), keepdims=0),
    case("ReduceSum", x(4, 500)),
    case("ReduceSum", x(4, 5), noop_with_empty_axes=1),
    case("ReduceSumSquare", x(4, 5, 6), axes=[1], opset=13),
    case("ReduceMax", EDGES.reshape(7, 2), ints(1)),
    case("ReduceMin", EDGES.reshape(2, 7), ints(0)),
    case("GlobalAveragePool", x(2, 3, 7, 7)),
    case("GlobalMaxPool", x(2, 3, 9)),
    case("MaxPool", x(2, 3, 9, 8), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    case("MaxPool", x(1, 2, 11), kernel_shape=[3], dilations=[2], pads=[1, 2]),
    case("AveragePool", x(1, 2, 7, 6), kernel_shape=[2, 3], auto_pad="SAME_LOWER"),
    case("AveragePool", x(1, 2, 4, 5, 6), kernel_shape=[2, 3, 3], pads=[0, 1, 1, 1, 0, 1]),
    case(
        "AveragePool",
        x(1, 1, 6, 6),
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1] * 4,
        ceil_mode=1,
        count_include_pad=1,
    ),
    conv((2, 4, 9, 8), (6, 2, 3, 2), group=2, strides=[2, 1], pads=[1, 0, 2, 1]),
    conv((1, 8, 20), (8, 1, 5), group=8, dilations=[2], bias=False, form="transposed"),
    conv((1, 2, 5, 6, 7), (3, 2, 2, 3, 2), strides=[1, 2, 2], auto_pad="SAME_UPPER"),
    product("MatMul", (2, 1, 5, 7), (3, 7, 4)),
    product("MatMul", (7,), (3, 7, 4), form="strided"),
    product("MatMul", (3, 5, 7), (7,)),
    product("Gemm", (7, 5), (4, 7), transA=1, transB=1, alpha=0.5),
]

# These go to the driver's library, which takes PoCL far longer to compile.
LARGE = [
    product("MatMul", (2, 65, 130), (130, 70)),
    product("MatMul", (2, 3, 65, 60), (3, 60, 70), form="strided"),
    product("Gemm", (90, 130), (130, 100), (100,), alpha=0.5, beta=2.0),
    conv((2, 40, 23, 21), (48, 40, 1, 1)),
    conv((2, 64, 23, 21), (48, 32, 1, 1), group=2, bias=False),
    conv((2, 16, 123, 121), (16, 8, 3, 3), group=2, pads=[1, 0, 1, 2]),
]

FUNCTIONS = (
    *("Relu", "Neg", "Abs", "Sqrt", "Reciprocal", "Exp", "Log", "Sin", "Cos", "Softplus", "Mish"),
    *("Selu", "Celu", "Elu", "Erf", "Tanh", "Sigmoid", "Gelu", "LeakyRelu", "HardSigmoid"),
    *("HardSwish", "Softsign", "Sign", "Floor", "Ceil", "Round", "IsNaN", "Asin", "Acos", "Atan"),
)
COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
CASTS = (TensorProto.INT64, TensorProto.INT32, TensorProto.UINT8, TensorProto.BOOL)

# Each of these has a kernel to itself.
RARE = [
    *(case(op, EDGES) for op in FUNCTIONS),
    *(case(op, EDGES[:, None], EDGES) for op in ("Sub", "Mul", "Div", "Min", "Max", "Pow")),
    *(case(op, EDGES[:, None], EDGES) for op in COMPARISONS),
    *(case(op, WHOLE[:, None], WHOLE) for op in ("Add", "Sub", "Mul", "Equal")),
    *(case(op, x(9, dtype=bool), x(9, dtype=bool, seed=1)) for op in ("And", "Or", "Xor")),
    *(case("Cast", EDGES, to=to) for to in CASTS),
    case("Not", x(9, dtype=bool)),
    case("PRelu", x(3, 4), x(4)),
    case("Gelu", EDGES, approximate="tanh"),
    case("Pow", EDGES, Known(2.0, np.float32)),
    case("Pow", EDGES[:9], Known(-1.5, np.float32)),
    case("Clip", EDGES, Known(-1, np.float32), Known(2, np.float32)),
    case("Add", x(2, 3, 2, 3, 2, 3), x(2, 3, 2, 3, 2, 3, seed=1), form="strided"),
    case("Concat", x(3, dtype=np.float16), x(2, dtype=np.float16), axis=0),
    case("Gather", x(5, 3, dtype=np.int8), np.int32(-2)),
    case("BatchNormalization", x(2, 3, 4, 5), x(3), x(3, seed=1), x(3, seed=2), abs(x(3)) + 1),
    product("Gemm", (5, 7), (7, 4), (5, 1), beta=-2.0),
    product("Gemm", (130, 90), (100, 130), transA=1, transB=1),
    product("Gemm", (1, 1100), (1000, 1100), (1000,), transB=1),
    product("MatMul", (4, 65, 70), (4, 70, 60), form="transposed"),
    product("MatMul", (1100, 1000), (1000,), form="transposed"),
]


def build(item):
    """Returns a case's model and its feeds."""
    op, inputs, options = item
    return node_model(op, inputs, **options)
