"""Audio in, chunk by chunk, and the times at which speech starts and ends out.

The model is called as Silero VAD is: `forward(frame, sample_rate)` gives the probability of
speech, and keeps its memory in attributes. A session gives each stream its own copy of those.
A chunk is 16 kHz mono 16-bit little-endian PCM, of any length.

    jitserve serve vad.jit --processor vad=examples/voice_detection.py
    curl -X POST http://127.0.0.1:8000/v1/modules/vad/sessions
    curl -T chunk.pcm 'http://127.0.0.1:8000/v1/modules/vad/methods/forward/process?session=ID'
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jitserve.api.processors import InvalidRequestError, Processor, Request

SAMPLE_RATE = 16_000
FRAME_SAMPLES = 512
FRAME_BYTES = 2 * FRAME_SAMPLES
STARTS_ABOVE, ENDS_BELOW = 0.5, 0.35  # The gap keeps a wavering voice from flickering.


@dataclass
class Stream:
    leftover: bytes = b""  # less than a frame, kept for the next chunk
    frames: int = 0
    is_speaking: bool = False

    def cut_frames(self, chunk: bytes) -> Any:
        audio = self.leftover + chunk
        whole = len(audio) - len(audio) % FRAME_BYTES
        self.leftover = audio[whole:]
        samples = np.frombuffer(audio[:whole], "<i2").astype(np.float32) / 32768
        return samples.reshape(-1, 1, FRAME_SAMPLES)

    def advance(self, probability: float) -> dict[str, float] | None:
        """The event that the next frame causes, if any."""
        seconds = self.frames * FRAME_SAMPLES / SAMPLE_RATE
        self.frames += 1
        was_speaking = self.is_speaking
        self.is_speaking = probability > (ENDS_BELOW if was_speaking else STARTS_ABOVE)
        if self.is_speaking == was_speaking:
            return None
        return {"start" if self.is_speaking else "end": seconds}


class VoiceDetection(Processor):
    async def process(self, request: Request) -> Any:
        if request.target.session is None:
            raise InvalidRequestError(
                "a stream needs a session: open one, and name it as ?session="
            )
        stream = request.state.setdefault("stream", Stream())
        probabilities, events = [], []
        for frame in stream.cut_frames(request.body):
            probabilities.append((await request.run(frame, SAMPLE_RATE)).item())
            if event := stream.advance(probabilities[-1]):
                events.append(event)
        return {"probabilities": probabilities, "events": events, "speaking": stream.is_speaking}


processor = VoiceDetection()
