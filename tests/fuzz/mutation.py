"""Damage that keeps most of an input meaningful, so that it gets past the first check."""

import re

_TOKEN = re.compile(rb"[\w%:]+|.", re.DOTALL)
_EDGES = b"""0 -1 1 64 65536 2147483648 9223372036854775807 -9223372036854775808 1e999 0.0 None null
    True true [] {} () "" "\\ud800" Tensor int str Any * ... \x00 \xff\xff\xff\xff""".split()


def mutate(data, random):
    tokens = _TOKEN.findall(data) or [b""]
    words = [at for at, token in enumerate(tokens) if token[:1].isalnum() or len(token) > 1] or [0]
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        word, anywhere = random.choice(words), random.randrange(len(tokens))
        match random.randrange(7):
            case 0 | 1:
                tokens[word] = tokens[random.choice(words)]
            case 2 | 3:
                tokens[word] = random.choice(_EDGES)
            case 4:
                tokens[anywhere] = b""
            case 5:
                tokens[anywhere] = random.randbytes(1) + tokens[anywhere][1:]
            case 6:
                tokens[anywhere] += b"".join(tokens[word : word + random.randint(1, 12)])
    return b"".join(tokens)
