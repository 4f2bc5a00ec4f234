"""Batching for sequences of mixed lengths."""

import numpy as np
import pytest
import torch

from tests.api.processors.test_examples import Encoder
from tests.api.server import ForkedServer, error_of
from tests.oracle import archive_of
from tests.programs import BASICS

SOURCE = """
def forward(ids: Tensor, scale: int = 1):
    return {"tokens": ids * scale, "whole": ids, "total": ids.sum(1)}

def by_key(inputs: Dict[str, Tensor]):
    return {"tokens": inputs["ids"], "whole": inputs["ids"]}

def at_most_five(ids: Tensor):
    return {"tokens": ids + torch.arange(5)[: ids.size(1)]}
"""
OPTIONS = {"pad": "ids:-1", "pad_lengths": [4, 8], "trim": "tokens"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ForkedServer(tmp_path_factory.mktemp("padding"), "--concurrency=1") as running:
        running.register("basics", BASICS)
        running.register("padded", SOURCE, batch=["forward", "by_key", "at_most_five"], **OPTIONS)
        yield running


def data_of(result):
    return {name: tensor["data"] for name, tensor in result.items()}


def test_mixed_lengths_share_batches_and_get_torchs_answers(server):
    encoder, random = torch.jit.script(Encoder()), np.random.default_rng(0)
    pad = ["input_ids", "attention_mask"]
    server.register("encoder", archive_of(encoder), batch="forward", pad=pad, trim=0)
    texts = [random.integers(1, 100, (1, length)) for length in range(1, 33)]
    with server.busy("basics"):
        calls = ((ids.tolist(), np.ones_like(ids).tolist()) for ids in texts)
        futures = [server.submit("encoder", "forward", *call) for call in calls]
    for ids, future in zip(map(torch.from_numpy, texts), futures, strict=True):
        [[tokens]], [expected] = server.future(future)["stack"], encoder(ids, torch.ones_like(ids))
        torch.testing.assert_close(torch.tensor(tokens["data"]), expected)
    assert server.metric("jitserve_batch_size_count", module="encoder") == 2


def test_only_what_is_named_is_trimmed(server):
    expected = {"tokens": [[1, 2]], "whole": [[1, 2, -1, -1]]}
    assert data_of(server.run("padded", "forward", [[1, 2]])) == expected | {"total": [1]}
    assert data_of(server.run("padded", "forward", kwargs={"ids": [[1, 2]]})) == expected | {
        "total": [1]
    }
    assert data_of(server.run("padded", "by_key", {"ids": [[1, 2]]})) == expected


def test_a_call_that_no_length_suits_runs_as_it_came(server):
    assert data_of(server.run("padded", "forward", [[1] * 9]))["whole"] == [[1] * 9]
    assert data_of(server.run("padded", "at_most_five", [[0] * 5])) == {"tokens": [[0, 1, 2, 3, 4]]}


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("pad=x", "needs batch"),
        ("batch=scale&trim=0", "needs pad"),
        ("batch=scale&pad=y", "cannot pad 'y'"),
        ("batch=scale&pad=x&trim=logits", "cannot trim 'logits'"),
        ("batch=scale&pad=x:none", "pad.0"),
    ],
)
def test_options_that_cannot_work_are_refused(server, query, cause):
    reply = server.http.put(f"/v1/modules/wrong?{query}", content=BASICS)
    assert cause in error_of(reply, 400)["message"]
