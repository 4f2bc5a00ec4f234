"""Programs of the kinds that people write in TorchScript."""

import textwrap

import torch

from jitserve.engine import compile_source
from tests.engine.backends.llvm.script.checks import (
    assert_compiled_follows_torch,
    assert_no_loop_is_left,
    compiled,
    loop_groups,
)


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def test_edit_distance():
    source = """
    def main(first: Tensor, second: Tensor):
        a: List[int] = first.tolist()
        b: List[int] = second.tolist()
        table = [[i + j for j in range(len(b) + 1)] for i in range(len(a) + 1)]
        for i, x in enumerate(a):
            for j, y in enumerate(b):
                swap = table[i][j] + (0 if x == y else 1)
                table[i + 1][j + 1] = min([swap, table[i][j + 1] + 1, table[i + 1][j] + 1])
        return table[-1][-1]
    """
    words = [(random(n, seed=n) * 4).long() for n in (30, 20, 0, 300, 200)]
    assert_compiled_follows_torch(source, words[:2], words[1:3], words[3:])


def test_word_pieces():
    source = """
    def main(text: str, vocabulary: Dict[str, int]):
        ids: List[int] = []
        pieces: List[str] = []
        for word in text.lower().strip().split():
            start = 0
            while start < len(word):
                end, found = len(word), False
                while end > start:
                    piece = ("##" if start > 0 else "") + word[start:end]
                    if piece in vocabulary:
                        ids.append(vocabulary[piece])
                        pieces.append(piece)
                        found = True
                        break
                    end -= 1
                if not found:
                    ids.append(vocabulary.get("[UNK]", -1))
                    break
                start = end
        return ids, " ".join(pieces).replace(" ##", "")
    """
    pieces = ["[UNK]", "un", "##believ", "##able", "na", "##ïve", "a", "##a"]
    vocabulary = {piece: place for place, piece in enumerate(pieces)}
    texts = ["UnBelievable  naïve\tzebra aaa ", "", "aaaa " * 2000]
    assert_compiled_follows_torch(source, *[(text, vocabulary) for text in texts])


def test_byte_pair_merges():
    source = """
    def main(word: str, ranks: Dict[str, int]):
        parts = list(word)
        while len(parts) > 1:
            best: Optional[int] = None
            place = -1
            for i in range(len(parts) - 1):
                rank = ranks.get(parts[i] + " " + parts[i + 1])
                if rank is not None and (best is None or rank < best):
                    best, place = rank, i
            if best is None:
                break
            parts = parts[:place] + [parts[place] + parts[place + 1]] + parts[place + 2:]
        counts: Dict[str, int] = {}
        for part in parts:
            counts[part] = counts.get(part, 0) + 1
        return parts, counts
    """
    ranks = {"l o": 0, "lo w": 1, "e r": 2, "low er": 3}
    assert_compiled_follows_torch(source, ("lowerlowest", ranks), ("lower" * 60 + "xy", ranks))


def test_greedy_ctc_on_rows_of_a_tensor():
    source = """
    def main(logits: Tensor, blank: int):
        tokens: List[int] = []
        previous, score = -1, 0.0
        for t in range(logits.size(0)):
            best = int(logits[t].argmax())
            score += float(logits[t, best])
            if best != blank and best != previous:
                tokens.append(best)
            previous = best
        return tokens, score
    """
    calls = (random(40, 5), 0), (random(7, 90).t(), 1), (random(0, 5), 0), (random(3, 0), 0)
    assert_compiled_follows_torch(source, *calls)


def test_beam_search_over_lists_of_tuples():
    source = """
    def main(scores: Tensor, width: int):
        beams: List[Tuple[float, List[int]]] = [(0.0, torch.jit.annotate(List[int], []))]
        for t in range(scores.size(0)):
            order: List[Tuple[float, int, int]] = []
            for b, (total, _) in enumerate(beams):
                for c in range(scores.size(1)):
                    order.append((total + torch.log(float(scores[t][c].item())), b, c))
            order.sort(reverse=True)
            beams = [(x[0], beams[x[1]][1] + [x[2]]) for x in order[:width]]
        return beams
    """
    assert_compiled_follows_torch(source, (random(6, 4), 3), (random(300, 9), 5))


def test_beam_search_over_objects():
    source = """
    class Hypothesis:
        def __init__(self, tokens: List[int], score: float):
            self.tokens = tokens
            self.score = score

    def main(steps: List[List[float]]):
        best = Hypothesis([0], 0.0)
        for step in steps:
            candidates = [Hypothesis(best.tokens + [i], best.score + x) for i, x in enumerate(step)]
            for candidate in candidates:
                candidate.score *= 0.5
                if candidate.score > best.score:
                    best = candidate
        return best.tokens, best.score
    """
    steps = random(30, 4).tolist()
    main = compiled(source, steps)
    assert_no_loop_is_left(main)
    assert main(steps) == compile_source(textwrap.dedent(source)).main(steps)
    assert [(group.runs, group.declines) for group in loop_groups(main)] == [(2, 0)]


def boxes_and_order(count):
    corners = random(count, 2) * 10
    boxes = torch.cat([corners, corners + random(count, 2, seed=1) * 5], 1)
    return boxes, random(count, seed=2).argsort()


def test_suppression_element_by_element():
    source = """
    def main(boxes: Tensor, order: Tensor, limit: float):
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        dropped = torch.zeros(boxes.size(0), dtype=torch.bool)
        kept: List[Tensor] = []
        for a in range(order.size(0)):
            i = order[a]
            if dropped[i]:
                continue
            kept.append(i)
            for b in range(a + 1, order.size(0)):
                j = int(order[b])
                low = torch.max(boxes[i][:2], boxes[j, :2])
                sides = (torch.min(boxes[i][2:], boxes[j, 2:]) - low).clamp(min=0)
                shared = sides[0] * sides[1]
                if shared / (areas[i] + areas[j] - shared) > limit:
                    dropped[j] = True
        return torch.stack(kept), dropped
    """
    assert_compiled_follows_torch(source, (*boxes_and_order(30), 0.1), (*boxes_and_order(70), 0.2))


def test_suppression_on_vectors_that_shrink():
    source = """
    def main(boxes: Tensor, order: Tensor, limit: float):
        x1, y1, x2, y2 = boxes.unbind(1)
        areas = (x2 - x1) * (y2 - y1)
        kept: List[int] = []
        while order.numel() > 0:
            i = int(order[0].item())
            kept.append(i)
            rest = order[1:]
            w = (torch.minimum(x2[i], x2[rest]) - torch.maximum(x1[i], x1[rest])).clamp(min=0.0)
            h = (torch.minimum(y2[i], y2[rest]) - torch.maximum(y1[i], y1[rest])).clamp(min=0.0)
            order = rest[w * h / (areas[i] + areas[rest] - w * h) <= limit]
        return kept, order
    """
    assert_compiled_follows_torch(source, (*boxes_and_order(30), 0.1), (*boxes_and_order(200), 0.3))


def test_viterbi_with_writes_to_tensors():
    source = """
    def main(emissions: Tensor, transitions: Tensor):
        steps, states = emissions.size(0), emissions.size(1)
        best = emissions.clone()
        came_from = torch.zeros(steps, states, dtype=torch.long)
        for t in range(1, steps):
            for s in range(states):
                score, source = (best[t - 1] + transitions[:, s]).max(0)
                best[t, s] += score
                came_from[t, s] = source
        path = [int(best[-1].argmax())]
        for t in range(steps - 1, 0, -1):
            path.insert(0, int(came_from[t, path[0]]))
        return path, best
    """
    calls = (
        (random(9, 4), random(4, 4)),
        (random(60, 7), random(7, 7)),
        (random(5, 3), random(2, 3)),
    )
    assert_compiled_follows_torch(source, *calls)
