"""Layers and losses against NumPy, and whole training runs under a limit."""

import copy
import inspect

import numpy as np
import pytest
from failures import BAD_INDEX, WHEN, failing

import sluice
from sluice import nn, optim


@pytest.fixture
def ch():
    with sluice.Runtime(threads=2) as rt, rt.channel() as channel:
        yield channel


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def scramble(module):
    """Gives it new values, so that no bias is zero, and returns them."""
    state = module.state_dict().items()
    arrays = {name: normal(*x.shape, seed=i + 1) for i, (name, x) in enumerate(state)}
    module.load_state_dict(arrays)
    return arrays


def assert_close(tensor, expected):
    assert tensor.shape == np.shape(expected)
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-4, atol=1e-4)


def softmax(x, axis):
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


def test_linear_embedding_and_layer_norm(ch):
    net = nn.Sequential(nn.Embedding(ch, 9, 6), nn.LayerNorm(ch, 6), nn.relu, nn.Linear(ch, 6, 4))
    w = scramble(net)
    assert list(w) == ["0.weight", "1.weight", "1.bias", "3.weight", "3.bias"]
    indices = np.array([[0, 8, 3], [3, 3, 1]])
    x = w["0.weight"][indices]
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    x = np.maximum(x * w["1.weight"] + w["1.bias"], 0)
    assert_close(net(ch.put(indices)), x @ w["3.weight"].T + w["3.bias"])


def test_convolution_and_pools(ch):
    conv = nn.Conv2d(ch, 4, 6, (3, 2), stride=(1, 2), padding=(1, 0), groups=2)
    w, x = scramble(conv), normal(2, 4, 6, 8)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (2, 3))[:, :, :, ::2]
    grouped = windows.reshape(2, 2, 2, 6, 4, 3, 2), w["weight"].reshape(2, 3, 2, 3, 2)
    y = np.einsum("ngchwij,gocij->ngohw", *grouped).reshape(2, 6, 6, 4) + w["bias"][:, None, None]
    assert_close(conv(ch.put(x)), y)
    blocks = x.reshape(2, 4, 3, 2, 4, 2)
    assert_close(nn.max_pool2d(ch.put(x), 2), blocks.max((3, 5)))
    assert_close(nn.avg_pool2d(ch.put(x), 2), blocks.mean((3, 5)))


def test_batch_norm_learns_unbiased_statistics_only_in_training(ch):
    norm, x = nn.BatchNorm2d(ch, 3, momentum=0.25), normal(2, 3, 2, 2) * 3 + 1
    axes = 0, 2, 3

    def standard(mean, variance):
        return (x - mean[:, None, None]) / np.sqrt(variance[:, None, None] + 1e-5)

    assert_close(norm(ch.put(x)), standard(x.mean(axes), x.var(axes)))
    mean, variance = 0.25 * x.mean(axes), 0.75 + 0.25 * x.var(axes, ddof=1)
    assert_close(norm.eval()(ch.put(x)), standard(mean, variance))
    assert_close(norm.running_mean, mean)
    assert_close(norm.running_var, variance)
    assert list(norm.parameters()) == ["weight", "bias"]


def test_attention_with_masks_and_its_gradient(ch):
    layer = nn.MultiheadAttention(ch, 6, 2)
    w, x, seed = scramble(layer), normal(2, 4, 6) / 2, normal(2, 4, 6, seed=9)
    ignored = np.array([[False, False, True, False], [False, False, False, True]])

    def expected(weight):
        projected = (x @ weight.T + w["in_proj_bias"]).reshape(2, 4, 3, 2, 3)
        q, k, v = projected.transpose(2, 0, 3, 1, 4)
        scores = q @ k.swapaxes(2, 3) / 3**0.5
        scores = np.where(np.tri(4, dtype=bool) & ~ignored[:, None, None], scores, -np.inf)
        mixed = (softmax(scores, -1) @ v).swapaxes(1, 2).reshape(2, 4, 6)
        return mixed @ w["out_proj.weight"].T + w["out_proj.bias"]

    weight, nudge = w["in_proj_weight"].astype(np.float64), normal(18, 6, seed=7) * 1e-6
    y = layer(ch.put(x), key_padding_mask=ch.put(ignored), is_causal=True)
    assert_close(y, expected(weight))
    y.backward(seed)
    change = ((expected(weight + nudge) - expected(weight - nudge)) * seed).sum() / 2
    assert (layer.in_proj_weight.grad.numpy() * nudge).sum() == pytest.approx(change, rel=1e-3)


def test_dropout_draws_a_new_mask_each_time_and_none_in_eval(ch):
    net, x = nn.Sequential(nn.Dropout(0.75)), ch.put(np.ones(4000, np.float32))
    first, second = net(x).numpy(), net(x).numpy()
    assert set(first) == {0, 4} and 0.9 < first.mean() < 1.1 and (first != second).any()
    assert (net.eval()(x).numpy() == 1).all()


def test_losses_and_their_gradients(ch):
    x, labels = normal(4, 5), np.array([4, -100, 0, 2], np.int32)
    logits, kept = ch.put(x, requires_grad=True), labels >= 0
    loss = nn.cross_entropy(logits, labels)
    assert_close(loss, -np.log(softmax(x, 1)[kept, labels[kept]]).mean())
    loss.backward()
    assert_close(logits.grad, (softmax(x, 1) - np.eye(5)[labels * kept]) * kept[:, None] / 3)
    logits.grad, target = None, normal(4, 5, seed=1)
    loss = nn.mse_loss(logits, target)
    assert_close(loss, ((x - target) ** 2).mean())
    loss.backward()
    assert_close(logits.grad, (x - target) / 10)


def test_weights_come_from_the_channels_seed():
    def weights(seed):
        with sluice.Runtime() as rt, rt.channel(seed=seed) as ch:
            return [nn.Linear(ch, 100, 50).weight.numpy() for _ in range(2)]

    first, second = weights(1)
    assert (first == weights(1)[0]).all() and (first != weights(2)[0]).any()
    assert (first != second).any() and -0.1 <= first.min() < -0.099 < 0.099 < first.max() <= 0.1


def test_a_module_finds_nested_tied_and_frozen_tensors_and_loads_all_or_nothing(ch):
    net = nn.Module()
    net.blocks = [nn.Linear(ch, 2, 2), {"last": nn.Linear(ch, 2, 2)}]
    net.blocks[1]["last"].weight = net.blocks[0].weight
    net.blocks[0].bias.requires_grad = False
    net.table = ch.put(normal(2))
    assert list(net.parameters()) == ["blocks.0.weight", "blocks.0.bias", "blocks.1.last.bias"]
    assert "table" in net.state_dict()
    before = scramble(net)
    zeros = {name: x * 0 for name, x in before.items()}
    failed = ch.apply("Gather", ch.put(normal(9999)), [0, 9999])
    for last, message in (normal(3), r"float32 \[3\]"), (failed, "9999"):
        with pytest.raises(sluice.ArgumentError, match=message):
            net.load_state_dict({**zeros, "blocks.1.last.bias": last})
    assert all((x.numpy() == before[name]).all() for name, x in net.state_dict().items())
    assert [x.requires_grad for x in net.parameters().values()] == [True, False, True]


def test_a_module_finds_what_has_a_leading_underscore(ch):
    net = nn.Module()
    net._body = nn.Sequential(nn.BatchNorm2d(ch, 2), nn.Dropout())
    net._scale = ch.put(normal(2), requires_grad=True)
    weights, statistics = ["_body.0.weight", "_body.0.bias"], ["running_mean", "running_var"]
    assert list(net.parameters()) == [*weights, "_scale"]
    assert list(net.state_dict()) == [*weights, *(f"_body.0.{x}" for x in statistics), "_scale"]
    assert not net.eval()._body[1].training


def test_assigning_to_a_fixed_setting_is_an_error_except_in_a_subclass(ch):
    for kind, sizes in [
        *((kind, (2, 2)) for kind in (nn.Linear, nn.Embedding, nn.MultiheadAttention)),
        *((kind, (2,)) for kind in (nn.BatchNorm2d, nn.LayerNorm)),
        (nn.Conv2d, (2, 2, 1)),
    ]:
        layer, own = kind(ch, *sizes), type("Own", (kind,), {})(ch, *sizes)
        for name in inspect.signature(kind).parameters.keys() - {"channel", "bias", "dropout"}:
            with pytest.raises(AttributeError, match=f"{name} is fixed"):
                setattr(layer, name, 1)
            setattr(own, name, 1)


def test_a_deep_copy_of_a_module_trains_apart_from_it(ch):
    net = nn.Linear(ch, 3, 2)
    net.bias.requires_grad = False
    twin, before = copy.deepcopy(net), net.weight.numpy()
    assert [x.requires_grad for x in twin.parameters().values()] == [True, False]
    twin(ch.put(np.ones((1, 3), np.float32))).sum().backward()
    sluice.optim.SGD(twin.parameters(), lr=1).step()
    assert net.weight.grad is None
    assert (net.weight.numpy() == before).all() and (twin.weight.numpy() == before - 1).all()


def test_bad_input_is_named(ch):
    x = ch.put(normal(2, 3))
    for call, message in [
        (lambda: nn.Linear(3, 4, 5), "Channel first"),
        (lambda: nn.Linear(ch, 0, 5), "in_features"),
        (lambda: nn.Linear(ch, 2, 5)(x), r"takes \[..., 2\]"),
        (lambda: nn.Linear(ch, 3, 5)(normal(2, 3)), "Channel.put"),
        (lambda: nn.BatchNorm2d(ch, 3)(x), "height, width"),
        (lambda: nn.MultiheadAttention(ch, 6, 4), "must divide"),
        (lambda: nn.Dropout(1.5), "below 1"),
        (lambda: nn.cross_entropy(x, [0, 3]), "label 3"),
        (lambda: nn.cross_entropy(x, [0.0, 1.0]), "integers"),
        (lambda: nn.mse_loss(x, normal(3)), r"target \[3\]"),
    ]:
        with pytest.raises(sluice.ArgumentError, match=message):
            call()


def train(memory):
    """Returns the bytes of ten losses and of all the state after them; and the counters."""
    with sluice.Runtime(memory=memory, threads=2) as rt, rt.channel(seed=5) as ch:
        layers = [nn.Conv2d(ch, 3, 16, 3, padding=1)]
        for _ in range(6):
            convolution = nn.Conv2d(ch, 16, 16, 1, bias=False)
            layers += [nn.BatchNorm2d(ch, 16), nn.relu, nn.Dropout(0.1), convolution]
        head = nn.Linear(ch, 16 * 16, 10)
        net = nn.Sequential(*layers, lambda x: nn.max_pool2d(x, 12).reshape(len(x), -1), head)
        optimizer, losses = optim.AdamW(net.parameters(), lr=0.01), []
        for _ in range(10):
            loss = nn.cross_entropy(net(ch.put(normal(12, 3, 48, 48))), np.arange(12) % 10)
            loss.backward()
            optim.clip_grad_norm(net.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        state = net.state_dict() | optimizer.state_dict()
        return losses, {name: x.numpy().tobytes() for name, x in state.items()}, rt.stats()


def test_ten_steps_have_the_same_bits_at_a_half_and_a_quarter_of_the_peak():
    losses, state, free = train(None)
    assert losses[-1] < losses[0] and free["memory_peak"] > 32 << 20
    for part in 2, 4:
        *limited, stats = train(free["memory_peak"] // part)
        assert limited == [losses, state]
        assert stats["memory_peak"] <= free["memory_peak"] // part
        assert stats["recomputed"] > 10


@pytest.mark.parametrize("when", WHEN)
def test_batch_norm_keeps_its_statistics_through_a_bad_batch(ch, when):
    spoilt, sound = nn.BatchNorm2d(ch, 3), nn.BatchNorm2d(ch, 3)
    first, second = ch.put(normal(4, 3, 2, 2)), ch.put(normal(4, 3, 2, 2, seed=1))
    spoilt(first)
    lost = spoilt(failing(first, when))
    spoilt(second)
    sound(first)
    sound(second)
    with pytest.raises(sluice.Error, match=BAD_INDEX):
        ch.sync()
    with pytest.raises(sluice.Error, match=BAD_INDEX):
        lost.numpy()
    for name, expected in sound.state_dict().items():
        np.testing.assert_array_equal(spoilt.state_dict()[name].numpy(), expected.numpy())
