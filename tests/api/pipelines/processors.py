"""The operator's side of these tests. The server imports this file."""

import asyncio
import itertools
import json
import os
from collections import Counter
from typing import ClassVar

import numpy as np

from jitserve.api.processors import InvalidRequestError, PerInstance, Processor, Response

counts = Counter()


class Counts(Processor):
    async def process(self, request):
        return dict(counts)


class Ticker(Processor):
    """Streams `size` letters at a time, as its body says. It notes how far it got."""

    async def process(self, request):
        order = request.json()
        try:
            for number in itertools.islice(itertools.count(), order.get("items")):
                if number == order.get("fail_at"):
                    await request.call("basics/refuse", 1)
                counts[order["name"]] += 1
                yield {"number": number, "letters": "a\n\u2028" * order.get("size", 1)}
        finally:
            counts[f"{order['name']} ended"] += 1


class Replies(Processor):
    async def process(self, request):
        async def digits():
            for digit in range(2):
                yield digit

        order = request.json()
        body = digits() if order.pop("stream", False) else order.pop("body", b"")
        return Response(body, **order)


class Sum(Processor):
    """Calls another module, and a pinned version of one."""

    async def process(self, request):
        numbers = request.json()
        total = await request.call("basics/add", *numbers)
        return {
            "total": await request.call("adder:1", total),
            "key": "x-api-key" in request.headers,
        }


class Gated(Processor):
    """Waits for a file to exist."""

    async def process(self, request):
        counts["gated"] += 1
        while not await request.in_thread(os.path.exists, request.query["gate"]):
            await asyncio.sleep(0.02)
        return await request.run(int(request.text))


class Version(Processor):
    def __init__(self, label):
        self.label = label

    def postprocess(self, result, request):
        return f"{self.label} {result}"


any_version, second_version = Version("any"), Version("second")
per_instance = PerInstance(Processor())


class Extra(Processor):
    async def process(self, request):
        return await request.in_thread(request.file, request.text, json.loads)


class InPlace(Processor):
    def preprocess(self, request):
        return np.float32([0, 0])

    def postprocess(self, result, request):
        result[0][:] *= 10
        return result


class Parse(Processor):
    """In place of a Python model: rows of numbers as text, to a tensor."""

    async def process(self, request):
        factor = request.file("settings/factor.json", json.loads)
        try:
            rows = [[float(x) for x in text.split()] for text in request.inputs["TEXT"][:, 0]]
        except ValueError as error:
            raise InvalidRequestError("the text holds no numbers") from error
        return {"NUMBERS": np.array(rows) * factor}


class Meet(Processor):
    """Answers only once another request has come too."""

    barrier = asyncio.Barrier(2)

    async def process(self, request):
        await self.barrier.wait()
        return {"y": request.inputs["x"] + 1}


class Multiples(Processor):
    async def process(self, request):
        for factor in (1, 2, 3):
            yield {"y": request.inputs["x"] * factor}


class Length(Processor):
    v2_inputs: ClassVar = {"file": "BYTES"}
    v2_outputs: ClassVar = {"length": "INT32", "same": "BYTES"}

    async def process(self, request):
        return {"length": await request.run(len(request.body)), "same": request.body}
