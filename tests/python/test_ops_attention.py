"""Attention: ONNX's operator, and the spelled-out form that the planner fuses."""

import numpy as np
import pytest
from agreement import by_reference, check, check_refused, node, randoms


def spelled_out(masked=True, guarded=False):
    nodes = [node("MatMul", "q,k", "p"), node("Mul", "p,scale", "s")]
    if masked:
        nodes.append(node("Add", "s,mask", "m"))
    nodes.append(node("Softmax", nodes[-1].output[0], "w", axis=-1))
    if guarded:
        nodes += [node("IsNaN", "w", "bad"), node("Where", "bad,zero,w", "g")]
    return [*nodes, node("MatMul", f"{nodes[-1].output[0]},v")]


SCALE = {"scale": np.array(0.3, np.float32)}


@pytest.mark.parametrize(
    ("q", "k", "v", "mask"),
    [
        ((1, 1), (1, 1), (1, 1), (1,)),
        ((203, 17), (17, 131), (131, 19), (203, 1)),
        ((2, 3, 53, 17), (2, 3, 17, 37), (2, 3, 37, 21), (2, 1, 1, 37)),
        ((2, 2, 3, 53, 17), (2, 2, 1, 17, 37), (2, 1, 37, 21), (3, 53, 37)),
        ((53, 17), (3, 17, 37), (3, 37, 21), ()),
        ((2, 1, 64), (2, 64, 3001), (2, 3001, 64), (3001,)),
    ],
    ids=str,
)
def test_spelled_out_attention_matches_onnxruntime(q, k, v, mask):
    check(spelled_out(), randoms(q=q, k=k, v=v, mask=mask) | SCALE)
    check(spelled_out(masked=False), randoms(q=q, k=k, v=v) | SCALE)


def test_heads_are_read_and_written_in_place():
    nodes = [
        node("Transpose", "q0", "q", perm=[0, 2, 1, 3]),
        node("Transpose", "k0", "k", perm=[0, 2, 3, 1]),
        node("Transpose", "v0", "v", perm=[0, 2, 1, 3]),
        *spelled_out(masked=False),
        node("Transpose", "y", "z", perm=[0, 2, 1, 3]),
    ]
    check(nodes, randoms(q0=(2, 53, 3, 17), k0=(2, 37, 3, 17), v0=(2, 37, 3, 21)) | SCALE)


@pytest.mark.parametrize("guarded", [False, True])
def test_rows_without_weights_are_nan_unless_guarded(guarded):
    arrays = randoms(q=(2, 9, 5), k=(2, 5, 23), v=(2, 23, 7), mask=(9, 23)) | SCALE
    arrays["mask"][1] = -np.inf
    arrays["mask"][2, 4:] = -np.inf
    arrays["mask"][3, 20] = np.nan
    arrays["mask"][4, 11] = np.inf
    if guarded:
        arrays["zero"] = np.array(0, np.float32)
    weights = np.exp(arrays["q"] @ arrays["k"] * arrays["scale"] + arrays["mask"])
    weights[:, [1, 3, 4]] = 1
    expected = weights / weights.sum(axis=-1, keepdims=True) @ arrays["v"]
    expected[:, [1, 3, 4]] = 0 if guarded else np.nan
    check(spelled_out(guarded=guarded), arrays, [expected])


def check_operator(inputs, arrays, outputs="y", **attributes):
    nodes = [node("Attention", inputs, outputs, **attributes)]
    check(nodes, arrays, by_reference(nodes, arrays, 25), opset=25)


OPTIONS = [
    {},
    {"scale": 0.7},
    {"is_causal": 1},
    {"softcap": 1.5, "softmax_precision": 1},
    {"left_window_size": 3},
    {"left_window_size": 0, "right_window_size": 2},
    {"left_window_size": 5, "is_causal": 1},
]


@pytest.mark.parametrize("attributes", OPTIONS, ids=str)
@pytest.mark.parametrize("key_heads", [1, 2, 6])
def test_heads_may_be_grouped_and_merged(key_heads, attributes):
    arrays = randoms(q=(2, 6, 53, 9), k=(2, key_heads, 37, 9), v=(2, key_heads, 37, 21))
    check_operator("q,k,v", arrays, **attributes)
    arrays = randoms(q=(2, 53, 54), k=(2, 37, key_heads * 9), v=(2, 37, key_heads * 21))
    check_operator("q,k,v", arrays, q_num_heads=6, kv_num_heads=key_heads, **attributes)


@pytest.mark.parametrize("boolean", [False, True])
@pytest.mark.parametrize(
    "mask", [(19,), (11, 19), (4, 11, 19), (2, 1, 1, 19), (2, 4, 11, 13), (11, 1)], ids=str
)
def test_masks_broadcast_and_hide_keys_past_their_end(mask, boolean):
    arrays = randoms(q=(2, 4, 11, 9), k=(2, 2, 19, 9), v=(2, 2, 19, 5), mask=mask)
    if boolean:
        arrays["mask"] = arrays["mask"] > 0
    check_operator("q,k,v,mask", arrays)


@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize(("past", "new"), [(0, 5), (23, 1), (17, 101)])
def test_the_cache_grows_and_scores_are_shown(past, new, mode):
    arrays = randoms(
        q=(2, new, 36),
        k=(2, new, 18),
        v=(2, new, 10),
        mask=(new, past + new),
        pk=(2, 2, past, 9),
        pv=(2, 2, past, 5),
    )
    attributes = {"softcap": 2.0} if mode else {}  # the reference caps mode 0, against the text
    attributes |= {"q_num_heads": 4, "kv_num_heads": 2, "qk_matmul_output_mode": mode}
    check_operator(",".join(arrays), arrays, "y,nk,nv,scores", is_causal=1, **attributes)


@pytest.mark.parametrize("attributes", OPTIONS, ids=str)
def test_each_item_has_its_own_count_of_keys(attributes):
    arrays = randoms(q=(4, 2, 7, 9), k=(4, 1, 19, 9), v=(4, 1, 19, 5))
    check_operator("q,k,v,,,,n", arrays | {"n": np.array([19, 11, 3, 0])}, **attributes)


def test_no_keys_give_zeros():
    arrays = randoms(q=(1, 2, 3, 4), k=(1, 2, 0, 4), v=(1, 2, 0, 5))
    check([node("Attention", "q,k,v")], arrays, [np.zeros((1, 2, 3, 5), np.float32)], opset=23)


@pytest.mark.parametrize(
    ("inputs", "changed", "attributes", "message"),
    [
        ("q,k,v", randoms(k=(1, 2, 7, 9)), {}, "do not fit together"),
        ("q,k,v", randoms(q=(1, 3, 5, 8)), {}, "do not fit together"),
        ("q,k,v", randoms(q=(1, 5, 32)), {}, "rank"),
        ("q,k,v", randoms(q=(1, 5, 8), k=(1, 5, 8), v=(1, 5, 8)), {}, "q_num_heads"),
        ("q,k,v,m", randoms(m=(5, 8)), {}, "attn_mask"),
        ("q,k,v,,pk", randoms(pk=(1, 2, 3, 8)), {}, "go together"),
        ("q,k,v,,pk,pv", randoms(pk=(1, 2, 3, 8), pv=(1, 2, 4, 8)), {}, "past_value is"),
        ("q,k,v,,,,n", {"n": np.array([8])}, {}, "nonpad_kv_seqlen holds 8"),
        ("q,k,v", {}, {"qk_matmul_output_mode": 4}, "qk_matmul_output_mode"),
        ("q,k,v", {}, {"softmax_precision": 10}, "softmax_precision"),
    ],
)
def test_wrong_operands_are_named(inputs, changed, attributes, message):
    arrays = randoms(q=(1, 4, 5, 8), k=(1, 2, 7, 8), v=(1, 2, 7, 8)) | changed
    check_refused([node("Attention", inputs, **attributes)], arrays, message, opset=24)
