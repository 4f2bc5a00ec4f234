import pytest
from tritonclient.http import InferenceServerException

from tests.api.triton.models import inputs_of


def step(triton, sequence, x, model="accumulate", start=False, end=False):
    flags = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
    result = triton.infer(model, inputs_of(x=[[x]]), **flags)
    return result.as_numpy("total__0").item(), result.as_numpy("signals__1")[0].tolist()


def test_each_sequence_has_its_own_state_and_control_inputs(triton):
    assert step(triton, 1, 1, start=True) == (101, [1, -1, 1])
    assert step(triton, 2, 10, start=True) == (110, [1, -1, 2])
    assert step(triton, 1, 2) == (103, [0, -1, 1])
    assert step(triton, 2, 5, start=True) == (105, [1, -1, 2])
    assert step(triton, 1, 3, end=True) == (106, [0, 7, 1])
    with pytest.raises(InferenceServerException, match="START flag"):
        step(triton, 1, 1)


def test_a_failed_request_leaves_the_state_as_it_was(triton):
    step(triton, 3, 1, start=True)
    with pytest.raises(InferenceServerException, match="x is negative"):
        step(triton, 3, -50)
    assert step(triton, 3, 1)[0] == 102


def test_requests_that_overlap_each_see_the_state_before_them(triton):
    step(triton, 4, 0, start=True)
    calls = [triton.async_infer("accumulate", inputs_of(x=[[1]]), sequence_id=4) for _ in range(8)]
    totals = sorted(call.get_result().as_numpy("total__0").item() for call in calls)
    assert totals == list(range(101, 109))


def test_an_idle_sequence_expires(triton):
    step(triton, 5, 1, "forgetful", start=True)
    with pytest.raises(InferenceServerException, match="expired"):
        step(triton, 5, 1, "forgetful")


def test_a_sequence_model_needs_an_id_and_one_row(triton):
    with pytest.raises(InferenceServerException, match="needs a sequence_id"):
        step(triton, 0, 1)
    with pytest.raises(InferenceServerException, match="batch size"):
        triton.infer("accumulate", inputs_of(x=[[1], [2]]), sequence_id=6, sequence_start=True)


def test_a_sequence_of_a_bare_module_has_its_own_attributes(triton):
    def count(sequence, start=False):
        result = triton.infer(
            "counter", inputs_of(x=[1]), sequence_id=sequence, sequence_start=start
        )
        return result.as_numpy("OUTPUT__0").item()

    assert [count("7", True), count("7"), count(7, True), count("7")] == [1, 2, 1, 3]
