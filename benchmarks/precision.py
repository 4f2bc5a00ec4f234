"""How far each lower precision moves MiniLM's sentence embeddings."""

import io
import subprocess
import sys
import warnings

import numpy as np
import torch
from transformers import AutoTokenizer

from jitserve.engine import load

from .models import MINILM, minilm

TOKENS = 32
CALLS_TO_COMPILE = 3


def embeddings(archive: bytes, lines: list[str], precision: str | None) -> np.ndarray:
    """Each has a length of 1."""
    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    text = tokenizer(lines, padding="max_length", max_length=TOKENS, return_tensors="np")
    module = load(archive, precision=precision)
    for _ in range(CALLS_TO_COMPILE):
        result = module(text["input_ids"], text["attention_mask"])
    return result.astype(np.float64)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.jit.save(minilm(), archive := io.BytesIO())
    zen = subprocess.check_output([sys.executable, "-m", "this"], text=True)
    lines = list(filter(None, zen.splitlines()))
    exact = embeddings(archive.getvalue(), lines, None)
    print("| Precision | Cosine with float32, mean and worst |\n|---|---|")
    for precision in ("int8", "bfloat16"):
        cosines = (embeddings(archive.getvalue(), lines, precision) * exact).sum(1)
        print(f"| {precision} | {cosines.mean():.5f}, {cosines.min():.5f} |")
