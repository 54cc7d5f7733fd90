"""The optimisers, against their formulas in float64."""

import numpy as np
import pytest

import sluice
from sluice import optim

SHAPES = {"scalar": (), "empty": (0, 3), "bias": (3,), "kernel": (5, 4, 3, 3), "wide": (300, 301)}


@pytest.fixture
def ch():
    with sluice.Runtime(threads=2) as rt, rt.channel() as channel:
        yield channel


def draw(seed):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}


def put(ch, arrays):
    return {name: ch.put(array, requires_grad=True) for name, array in arrays.items()}


def give(parameters, gradients, transposed=False):
    for name, x in parameters.items():
        x.grad = x.channel.put(gradients[name].T.copy()).T if transposed else gradients[name]


def sgd(p, g, state, lr, momentum=0, weight_decay=0, nesterov=False):
    g = g + weight_decay * p
    state["v"] = momentum * state.get("v", 0) + g
    return p - lr * (g + momentum * state["v"] if nesterov else state["v"])


def adamw(p, g, state, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01):
    t = state["t"] = state.get("t", 0) + 1
    m = state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * g
    v = state["v"] = betas[1] * state.get("v", 0) + (1 - betas[1]) * g * g
    direction = m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)
    return p - lr * (direction + weight_decay * p)


@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        (optim.SGD, sgd, {}),
        (optim.SGD, sgd, {"weight_decay": 0.1}),
        (optim.SGD, sgd, {"momentum": 0.9}),
        (optim.SGD, sgd, {"momentum": 0.9, "weight_decay": 0.1}),
        (optim.SGD, sgd, {"momentum": 0.8, "weight_decay": 0.1, "nesterov": True}),
        (optim.AdamW, adamw, {}),
        (optim.AdamW, adamw, {"betas": (0.4, 0.9), "eps": 0.1, "weight_decay": 0.3}),
    ],
)
def test_steps_follow_the_formula_and_skip_what_has_no_gradient(ch, kind, formula, options):
    parameters = put(ch, draw(0))
    expected = {name: x.astype(np.float64) for name, x in draw(0).items()}
    states = {name: {} for name in SHAPES}
    optimizer = kind(parameters, **options)
    for step in range(1, 7):
        gradients = draw(step)
        given = {name: x for name, x in parameters.items() if name != "bias" or step % 2 == 0}
        give(given, gradients, transposed=step % 3 == 0)
        optimizer.lr = lr = 0.1 / step
        optimizer.step()
        optimizer.zero_grad()
        for name in given:
            gradient = gradients[name].astype(np.float64)
            expected[name] = formula(expected[name], gradient, states[name], lr, **options)
    for name, x in parameters.items():
        assert x.requires_grad and x.grad is None
        np.testing.assert_allclose(x.numpy(), expected[name], rtol=1e-6, atol=1e-6)


def test_a_tied_parameter_is_updated_once_and_its_old_value_survives(ch):
    w = ch.put(np.ones(100_000, np.float32), requires_grad=True)
    old = w.detach()
    w.grad = np.ones(100_000, np.float32)
    optim.SGD([w, w], lr=0.25).step()
    assert (w.numpy() == 0.75).all() and (old.numpy() == 1).all() and (w.grad.numpy() == 1).all()


def test_parameters_may_come_from_a_generator(ch):
    w = ch.put(np.float32(1), requires_grad=True)
    w.grad = np.float32(4)
    assert optim.clip_grad_norm((x for x in [w]), 2).item() == 4
    optim.SGD((x for x in [w]), lr=0.25).step()
    assert w.item() == pytest.approx(0.5)


@pytest.mark.parametrize("limit", [2.0, 1e6])
def test_clipping_scales_by_the_joint_norm(ch, limit):
    parameters, gradients = put(ch, draw(0)), draw(1)
    give(parameters, gradients)
    unused = ch.put(np.float32(1), requires_grad=True)
    norm = np.sqrt(sum((x.astype(np.float64) ** 2).sum() for x in gradients.values()))
    found = optim.clip_grad_norm([*parameters.values(), unused], limit)
    assert found.item() == pytest.approx(norm, rel=1e-6) and unused.grad is None
    for name, x in parameters.items():
        expected = gradients[name] * min(1, limit / norm)
        np.testing.assert_allclose(x.grad.numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("make", [optim.AdamW, lambda x, lr: optim.SGD(x, lr, 0.9)])
def test_a_fresh_optimiser_goes_on_from_a_state(ch, make):
    first = put(ch, draw(0))
    original = make(first, 0.03)
    give(first, draw(1))
    original.step()
    second = put(ch, {name: x.numpy() for name, x in first.items()})
    resumed = make(second, 0.5)
    state = original.state_dict()
    resumed.load_state_dict(state)
    for wrong, message in [
        ({**state, "lr": 9.0, "wide.step": np.zeros(2, np.int64)}, "'wide.step' is int64 .2."),
        ({**state, "lr": 9.0, "wide.step": -1}, "at least 0"),
        ({**state, "lr": 9.0, "other": 1}, "unknown entry 'other'"),
        ({"lr": 9.0, "wide.step": 1}, "lacks entry 'wide."),
    ]:
        with pytest.raises(sluice.ArgumentError, match=message):
            resumed.load_state_dict(wrong)
    for parameters, optimizer in (first, original), (second, resumed):
        give(parameters, draw(2))
        optimizer.step()
    for name in SHAPES:
        np.testing.assert_array_equal(first[name].numpy(), second[name].numpy())


def train_one_matrix(memory, shape):
    with sluice.Runtime(memory=memory, threads=2) as rt, rt.channel() as ch:
        w = ch.apply("RandomUniform", shape=shape)
        w.requires_grad = True
        optimizer = optim.AdamW([w])
        for _ in range(3):
            w.grad = ch.apply("RandomUniform", shape=shape)
            optim.clip_grad_norm([w], 1)
            optimizer.step()
            optimizer.zero_grad()
            ch.sync()
        peak = rt.stats()["memory_peak"]
        return w.numpy(), peak


def test_updates_are_in_place_and_can_be_sliced():
    free, peak = train_one_matrix(None, (2048, 1024))
    assert peak < 4.75 * free.nbytes  # the weights, their gradient and two moments
    sliced, peak = train_one_matrix("7M", (2048, 1024))
    assert peak < free.nbytes
    np.testing.assert_array_equal(sliced, free)


def test_bad_settings_are_named(ch):
    w = ch.put(np.ones(3, np.float32), requires_grad=True)
    for call, message in [
        (lambda: optim.SGD([]), "some parameters"),
        (lambda: optim.SGD(w), "iterable of tensors"),
        (lambda: optim.SGD({"a": np.ones(3)}), "'a' is a ndarray"),
        (lambda: optim.SGD([ch.put(np.ones(3))]), "float64"),
        (lambda: optim.SGD([w * 2]), "computed from a parameter"),
        (lambda: optim.SGD([w], lr=float("nan")), "lr"),
        (lambda: optim.SGD([w], nesterov=True), "needs a momentum"),
        (lambda: optim.AdamW([w], betas=(0.9, 1)), "below 1"),
        (lambda: optim.clip_grad_norm([w], -1), "max_norm"),
    ]:
        with pytest.raises(sluice.ArgumentError, match=message):
            call()


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW])
def test_assigning_to_a_fixed_setting_is_an_error(ch, kind):
    optimizer = kind(put(ch, draw(0)))
    for name in ("momentum", "weight_decay", "nesterov", "betas", "eps", "learning_rate"):
        with pytest.raises(AttributeError, match=name):
            setattr(optimizer, name, 0.9)


@pytest.mark.parametrize("seen_first", [False, True])
def test_a_step_after_a_bad_label_changes_nothing(ch, seen_first):
    start = np.random.default_rng(0).standard_normal((200, 200), np.float32)
    sound, spoilt = (ch.put(start, requires_grad=True) for _ in range(2))
    optimizer = sluice.optim.SGD([sound, spoilt], lr=1, momentum=0.9)
    (sound * sound).sum().backward()
    loss = sluice.nn.cross_entropy(spoilt @ start, ch.put(np.full(200, 777)))
    loss.backward()
    if seen_first:
        with pytest.raises(sluice.Error, match="777"):
            loss.item()
    with pytest.raises(sluice.Error, match="777"):
        optimizer.step()
    with pytest.raises(sluice.Error, match="777"):
        loss.item()
    for parameter in (sound, spoilt):
        np.testing.assert_array_equal(parameter.numpy(), start)
    optimizer.zero_grad()
    spoilt.sum().backward()
    optimizer.step()
    np.testing.assert_array_equal(spoilt.numpy(), start - 1)
