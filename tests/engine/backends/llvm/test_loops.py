import numpy as np
import pytest

from tests.engine.groups import Script, floats, weights

LSTM = """
    h = torch.zeros(x.size(1), 12)
    c = torch.zeros(x.size(1), 12)
    for t in range(x.size(0)):
        gates = torch.linear(x[t], w, b) + torch.linear(h, u)
        i, f, g, o = torch.layer_norm(gates, [48]).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
    return h, c
"""
LSTM_WEIGHTS = {"w": weights(48, 5), "u": weights(48, 12), "b": floats(48)}


def test_a_recurrent_cell_at_any_length_and_batch_size():
    script = Script(LSTM, LSTM_WEIGHTS, x=floats(7, 2, 5))
    script.check()
    script.check([(1, 2, 5)], [(48, 1, 5)], [(49, 3, 5)], [(101, 7, 5)], [(7, 2, 4)])


def test_the_product_of_the_input_runs_ahead():
    (lowered,) = Script(LSTM, LSTM_WEIGHTS, x=floats(17, 2, 5)).compile().backend.lowered
    (loop,) = (task for task in lowered.tasks if hasattr(task, "ahead"))
    assert [kernel.head.multiply_adds for kernel in loop.ahead] == [5]
    assert [kernel.head.multiply_adds for kernel in loop.body if kernel.head] == [12]


def test_collected_outputs_of_a_backward_pass_over_the_second_axis():
    body = """
        outputs = []
        for t in range(x.size(1)):
            h = torch.gru_cell(x[:, x.size(1) - 1 - t].softmax(1), h, w, u)
            outputs.append(h)
        return torch.stack(outputs, 1), h
    """
    constants = {"w": weights(18, 5), "u": weights(18, 6)}
    Script(body, constants, x=floats(2, 9, 5), h=floats(2, 6)).check([(3, 60, 5), (3, 6)])


def test_carried_tensors_are_assigned_at_once():
    body = """
        a, b, c = x * 1.0, x * 2.0, x * 3.0
        for t in range(n):
            a, b, c = b, c.t(), a + t
        return a, b, c
    """
    Script(body, x=floats(4, 4), n=5).check([(4, 4), 1], [(4, 4), 2], [(9, 9), 30])


def test_nested_loops():
    body = """
        h = x[0, 0] * 0.5
        for i in range(x.size(0)):
            scale = (x[i, 0] @ w).sigmoid()
            for j in range(x.size(1)):
                h = (h @ w + x[i, j] * scale).tanh()
            h = h - x[i, i % 2]
        return h
    """
    Script(body, {"w": weights(6, 6)}, x=floats(5, 4, 6)).check([(50, 3, 6)], [(2, 1, 6)])


def test_declines_an_index_that_leaves_the_tensor_in_a_late_iteration():
    body = """
        h = x[0] @ w
        for t in range(n):
            h = (h + x[t] @ w).tanh()
        return h
    """
    Script(body, {"w": weights(3, 4)}, x=floats(60, 3), n=4).check([(60, 3), 60], [(60, 3), 61])


def test_a_long_loop_pauses_and_can_be_abandoned():
    body = """
        for t in range(n):
            x = x + 1
        return x
    """
    x = np.zeros(3, np.int64)
    (compiled,) = Script(body, x=x, n=5).compile(dynamic=True).backend.compiled
    endless, long = compiled(2**40, x), compiled(20_000_000, x)
    for _ in range(3):
        assert next(endless) is None
        assert next(long) is None
    endless.close()
    with pytest.raises(StopIteration) as stop:
        while True:
            next(long)
    assert stop.value.value[0].tolist() == [20_000_000] * 3


def test_a_carried_tensor_that_the_body_only_writes():
    body = """
        last = x + 1
        for t in range(n):
            last = y * t
        return last
    """
    Script(body, x=floats(3), y=floats(3, seed=1), n=2).check([(3,), (3,), 3])


def test_indices_that_wrap_or_are_clamped():
    body = """
        h = x[0] * 2
        for t in range(x.size(0)):
            h = h * 0.5 + x[t - 1] - x[-1 - t] + x[max(t - 2, 0)] * x[min(t + 1, x.size(0) - 1)]
        return h
    """
    Script(body, x=floats(6, 3)).check([(2, 9)])


def test_ranges_with_a_start_and_a_step():
    body = """
        h = x[0] * 2
        for t in range(1, len(x), 2):
            h = (h + x[t] @ w).tanh()
        for t in range(len(x) - 1, -1, -1):
            h = (h - x[t] @ w).tanh()
        return h
    """
    Script(body, {"w": weights(4, 4)}, x=floats(6, 4)).check([(2, 4)], [(111, 4)])
