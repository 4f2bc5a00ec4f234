import numpy as np
import pytest

from jitserve.service.runners.process.channel import Channel


class Wire:
    """A transport that keeps what is written to it."""

    def __init__(self):
        self.data = bytearray()

    def is_closing(self):
        return False

    def write(self, data):
        self.data += data


def feed(channel, data, most):
    rest = memoryview(data)
    while rest:
        buffer = channel.get_buffer(-1)
        count = min(len(buffer), len(rest), most)
        buffer[:count] = rest[:count]
        channel.buffer_updated(count)
        rest = rest[count:]


@pytest.mark.parametrize("bytes_per_read", [7, 4096, 1 << 30])
def test_messages_survive_however_the_stream_is_cut(bytes_per_read):
    large = np.arange(30_000, dtype=np.float32).reshape(100, 300)
    messages = [[large, large.T, large[:, ::2]], [], [np.zeros(0), np.ones(3)], [large + 1]]
    received, wire = [], Wire()
    channel = Channel(received.append, on_close=None)
    channel.connection_made(wire)
    for message in messages:
        channel.send(message)
    feed(channel, wire.data, bytes_per_read)
    np.testing.assert_equal(received, messages)
    assert all(array.flags.writeable and array.flags.aligned for array in received[0])
