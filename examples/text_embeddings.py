"""Texts in, unit vectors out, for an encoder with `forward(input_ids, attention_mask)`.

pip install 'tokenizers<1'
TOKENIZER=tokenizer.json jitserve serve bert.pt --processor bert=examples/text_embeddings.py
curl http://127.0.0.1:8000/predictions/bert -d '{"texts": ["a cat", "two small dogs"]}'
"""

import os
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from jitserve.api.processors import InvalidRequestError, Processor, Request

MAX_TEXTS = 256
MAX_TOKENS = 512


class TextEmbeddings(Processor):
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        if tokenizer.padding is None:
            tokenizer.enable_padding()
        if tokenizer.truncation is None:
            tokenizer.enable_truncation(MAX_TOKENS)

    def preprocess(self, request: Request) -> Any:
        encodings = self.tokenizer.encode_batch(_texts_of(request))
        ids = np.array([each.ids for each in encodings], np.int64)
        mask = np.array([each.attention_mask for each in encodings], np.int64)
        request.state["mask"] = mask
        return ids, mask

    def postprocess(self, result: Any, request: Request) -> Any:
        return {"embeddings": _mean_pooled(result, request.state.pop("mask"))}


def _texts_of(request: Request) -> list[str]:
    match request.json():
        case {"texts": list(texts)} if all(isinstance(text, str) for text in texts):
            if 0 < len(texts) <= MAX_TEXTS:
                return texts
    raise InvalidRequestError(f'the body must be {{"texts": [...]}}, with 1 to {MAX_TEXTS} strings')


def _mean_pooled(result: Any, mask: Any) -> Any:
    """A traced Hugging Face encoder returns the tokens' vectors first, in a tuple or a dict."""
    if isinstance(result, dict):
        result = tuple(result.values())
    tokens = result[0] if isinstance(result, tuple) else result
    sums = (tokens * mask[..., np.newaxis].astype(tokens.dtype)).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-12)


def processor() -> TextEmbeddings:
    return TextEmbeddings(Tokenizer.from_file(os.environ["TOKENIZER"]))
