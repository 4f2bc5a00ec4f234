"""Calls through Triton's own clients, by either protocol."""

import queue
from contextlib import contextmanager

import numpy as np
import tritonclient.grpc
from tritonclient.utils import np_to_triton_dtype

from tests.api.server import PATIENCE_SECONDS


def inputs_for(api=tritonclient.grpc, /, **arrays):
    """Lists stand for float32."""
    arrays = {k: np.float32(v) if isinstance(v, list) else v for k, v in arrays.items()}
    return [
        api.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def strings(*items):
    return np.array(items, object)


@contextmanager
def grpc_stream(server):
    """A client, and a function that gives its stream's next result or error."""
    replies = queue.Queue()
    with tritonclient.grpc.InferenceServerClient(server.grpc_address) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        try:
            yield client, lambda: replies.get(timeout=PATIENCE_SECONDS)
        finally:
            client.stop_stream(cancel_requests=True)
