"""A seeded generator of TorchScript programs that are full of aliases."""

import random

TENSORS = ["a", "b", "c", "x", "y"]
LISTS = ["left", "right"]
HEADER = """
def helper(p: Tensor, q: Tensor, swap: bool):
    if swap:
        return q, p.tanh()
    return p, q

def scale(p: Tensor):
    return p.mul_(0.5)

def rows(p: Tensor):
    found: List[Tensor] = []
    total = torch.zeros_like(p[0])
    for i in range(p.size(0)):
        total = total * 0.5
        total += p[i]
        found += [total]
    return torch.stack(found)

class Box:
    def __init__(self, item: Tensor):
        self.item = item

    def scaled(self):
        self.item *= 0.5
        return self.item

def main(x: Tensor, y: Tensor, n: int, flag: bool):
    a = x * 0.5
    b = torch.zeros_like(y)
    c = torch.tanh(x + y)
    left = [a * 2]
    right = [y.cos(), x.sin()]
    counts = [1]
    pair = (x + 1, y + 1)
    k = 1
    ids = (y[0] > 0).long() * (y.size(0) - 1)
    named = {"p": a.neg(), "q": y}
"""
# Every tensor is square and of one size, so any expression fits anywhere.
FRESH = [
    *("torch.tanh({t})", "({t} + {t}).mul(0.5)", "({t} - {t}.sigmoid())", "torch.relu({t})"),
    *("torch.tanh({t} @ {t})", "{t}.clone()", "({t} * 1)", "torch.ones_like(x)", "(x * y)"),
    *("({t} + {i} % 3)", "torch.stack({l}).mean(0)", "({t} + {t}.mean())", "{t}.softmax(0)"),
    *("(x + torch.ones([1]))", "torch.cat([{t}, {t}])[1::2]", "torch.tanh(y)"),
    *("{t}[ids]", "{t}[:, ids.flip(0)]", "{t}.gather(0, ids.expand_as(x))", "{t}.cumsum(1).cos()"),
    *("{t}.index_add(0, ids, x).sin()", "({t} + x[ids > 0].sum(0)).tanh()"),
]
VIEWS = [
    *("{t}.t()", "{t}[:]", "{t}.detach()", "{t}.contiguous()", "{t}.unsqueeze(0).unbind(0)[0]"),
    *("torch.dropout({t}, 0.5, False)", "{t}.float()", "{l}[0]", "{l}[-1]", "pair[0]", "pair[1]"),
    *("[{t}, {t}][1]", "({t} if {c} else {t})", "helper({t}, {t}, {c})[0]", "{t}.type_as(x)"),
    *("{t}.reshape(-1).view(x.size())", "{t}.clone().relu_()", "({t} * 2).t().neg_()"),
    *("named['p']", "named['q']", "{t}.flatten().reshape(x.size())"),
]
INTEGERS = [
    "n",
    "k",
    "2",
    "len({l})",
    "len(counts)",
    "sum(counts)",
    "counts[-1]",
    "{v}.size()[0]",
    "{v}.dim()",
]
CONDITIONS = ["flag", "not flag", "True", "False", "n > 1", "k % 2 == 0", "len({l}) > 2"]
CONDITIONS += ["float({v}[0, 0]) > 0.123", "int(ids[-1]) == 0"]
STATEMENTS = [
    *["{v} = {t}"] * 8,
    *["{v} += {t} * 0.5", "{v} *= 0.5", "{v} = {v}.relu_()", "{v}.tanh_()"] * 2,
    *("{v}[0] = {t}[-1] * 1", "{v}.t()[0].mul_(0.5)", "{v}.copy_({t} * 1)", "{v}.fill_(0.25)"),
    *("{v}.reshape(-1)[0] = 0.75", "{l}[0].neg_()", "{v} = scale({v})", "a, b = b, a"),
    *("{l}.append({t})", "{l}[-1] = {t}", "{l} = [{t}, {t}]", "{l} = {l}", "{l} = {l}[-2:]"),
    *("{l} = [{t}] + {l}[:1]", "{l}.reverse()", "counts.append({i})", "counts = [1]"),
    *("pair = ({t}, {t})", "b, c = pair", "pair = helper({t}, {t}, {c})", "k = ({i} + {i}) % 5"),
    *("{v} = torch.jit.wait(torch.jit.fork(scale, {v}))", "assert k + n != 6"),
    *("{l} += [{t}]", "counts[-1] = {i}", "counts = list({v}.size())", "{v} = rows({t})"),
    *("{l} = list({l})", "{l}.extend({l}[:2])", "{v} = Box({t}).scaled()"),
    *("{v}[:, 1:] = {t}[:, :-1] * 1", "{v}[::2] *= 0.5", "{v}.diagonal().zero_()"),
    *("{v}[ids] = {t}[0] * 1", "{v}.index_add_(1, ids, {t} * 0.25)", "{v}[:, ids > 0] = 0.5"),
    *("{v}.scatter_add_(0, ids.expand_as(x), {t} * 0.25)", "{v}.chunk(2, 1)[0].neg_()"),
    *(
        "{v}.contiguous()[-1] = 0.125",
        "named['p'] = {t}",
        "named['q'] = {t}",
        "{v}[k % len(x)] = 0.5",
    ),
]
RESULTS = [*TENSORS, *LISTS, "counts", "pair", "k", "named", "a * 1", "b * 1", "c * 1"]


class ProgramWriter:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.depth = 0

    def program(self):
        body = self.block(indent=1, length=self.random.randint(4, 14))
        results = self.random.sample(RESULTS, self.random.randint(2, 5))
        return f"{HEADER}{body}    return {', '.join(results)}\n"

    def block(self, indent, length):
        return "".join(self.statement(indent) for _ in range(length))

    def statement(self, indent):
        margin, draw = "    " * indent, self.random.random() * indent
        if draw > 0.3 or indent > 3:
            return f"{margin}{self.pick(STATEMENTS)}\n"
        body = self.block(indent + 1, self.random.randint(1, 3))
        if self.random.random() < 0.5:
            trips = self.random.choice(["n", "n", "0", "1", "2"])
            return self.loop(margin, trips, body)
        otherwise = self.block(indent + 1, self.random.randint(0, 2)) or f"{margin}    pass\n"
        return f"{margin}if {self.pick(CONDITIONS)}:\n{body}{margin}else:\n{otherwise}"

    def loop(self, margin, trips, body):
        left, inner = f"left{len(margin)}", f"{margin}    "
        jump = f"{inner}if {self['c']}:\n{inner}    {self.pick(['break', 'continue'])}\n"
        header = f"{margin}{left} = {trips} * 3\n{margin}while {left} > 0:\n{inner}{left} -= 1\n"
        header = self.random.choice([header, f"{margin}for _ in range({trips}):\n"])
        return header + self.random.choice([body, jump + body, body + jump])

    def pick(self, templates):
        return self.random.choice(templates).format_map(self)

    def __getitem__(self, hole):
        """What fills a hole of a template: tensor, variable, list, int or condition."""
        options = {"v": TENSORS, "l": LISTS, "i": INTEGERS, "c": CONDITIONS}
        if hole in options:
            return self.pick(options[hole])
        self.depth += 1
        text = self.pick(self.random.choice([TENSORS, FRESH, VIEWS]) if self.depth < 3 else TENSORS)
        self.depth -= 1
        return text
