"""JSON and MessagePack. `tensors` and `packing` are shared with the client, and need no engine."""
