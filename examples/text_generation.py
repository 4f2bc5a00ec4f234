"""A prompt in, and text out token by token, for a model whose `forward(input_ids)` gives logits.

pip install 'tokenizers<1'
TOKENIZER=tokenizer.json jitserve serve gpt.pt --processor gpt=examples/text_generation.py
curl -N 'http://127.0.0.1:8000/predictions/gpt?max_tokens=20' -d 'Once upon a'
"""

import os
from collections.abc import AsyncIterator
from typing import Any, ClassVar

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from jitserve.api.processors import InvalidRequestError, Processor, Request

CONTEXT_TOKENS = 512
MAX_TOKENS = 256
END_OF_TEXT = "<|endoftext|>"


class TextGeneration(Processor):
    v2_inputs: ClassVar = {"prompt": "BYTES"}
    v2_outputs: ClassVar = {"text": "BYTES"}

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    async def process(self, request: Request) -> AsyncIterator[Any]:
        ids = (await request.in_thread(self.tokenizer.encode, request.text)).ids
        if not ids:
            raise InvalidRequestError("the prompt is empty")
        decoder = DecodeStream(ids)  # A character may take several tokens.
        for _ in range(_max_tokens(request)):
            result = await request.run(np.array([ids[-CONTEXT_TOKENS:]], np.int64))
            logits = result[0] if isinstance(result, tuple) else result
            ids.append(int(logits[0, -1].argmax()))
            if ids[-1] == self.tokenizer.token_to_id(END_OF_TEXT):
                return
            if text := decoder.step(self.tokenizer, ids[-1]):
                yield {"text": text}


def _max_tokens(request: Request) -> int:
    text = request.query.get("max_tokens", "16")
    if not (text.isdecimal() and len(text) < 10 and int(text) <= MAX_TOKENS):
        raise InvalidRequestError(f"max_tokens must be a number up to {MAX_TOKENS}")
    return int(text)


def processor() -> TextGeneration:
    return TextGeneration(Tokenizer.from_file(os.environ["TOKENIZER"]))
