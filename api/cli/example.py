"""The module that `jitserve serve --example` serves."""

import shlex

from ...service import Registration

_SOURCE = b"""
def forward(logits: Tensor, temperature: float = 1.0) -> Tuple[Tensor, Tensor]:
    probabilities = torch.softmax(logits / temperature, dim=-1)
    return probabilities, probabilities.argmax(dim=-1)

def collatz_steps(n: int) -> int:
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps
"""

EXAMPLE = Registration("example", _SOURCE, "source", only_if_new=True)


def curl_line(url: str, needs_key: bool) -> str:
    body = shlex.quote('{"stack": [[[1.0, 2.0, 3.0]]]}')
    key = ' -H "Authorization: Bearer $KEY"' if needs_key else ""
    return f"curl {url}/v1/modules/{EXAMPLE.name}/methods/forward/run{key} -d {body}"
