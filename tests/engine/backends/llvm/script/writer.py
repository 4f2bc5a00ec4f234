"""A seeded generator of TorchScript programs on numbers, strings, containers and elements."""

import random

HEADER = """
def main(n: int, m: int, u: float, xs: List[int], ys: List[int], word: str, t: Tensor, w: Tensor):
    i, k, f, g, flag = 1, n, 0.5, u, n > 1
    fs, zs = [u, 1.5], [n, m, 3]
    rows = [zs, [1]] * 2
    pairs = [(m, u), (n, 0.25)]
    words = [word, "ab"]
    text = word
    table = {"ab": 1}
    sizes = {n: [m]}
    maybe: Optional[int] = None
    e = t[0, 0] * 1
    for turn in range(n + 9):
"""
FOOTER = "    return i, k, f, g, flag, fs, zs, rows, pairs, words, text, table, sizes, maybe, e\n"
HOLES = {
    "i": ["i", "k", "n", "m", "turn", "2", "-1", "7", "9223372036854775807"],
    "I": [
        *("({I} + {I})", "({I} - {I})", "({I} * {I})", "({I} // {p})", "({I} % {p})", "-{I}"),
        *("({I} // -{p})", "({I} % -{p})", "min({I}, {I})", "max({I}, {I})", "abs({I})"),
        *("({I} & {I})", "({I} ^ {I})", "({I} << {s})", "({I} >> {s})", "len({L})", "int({C})"),
        *("({L} + [0])[{s} % 2 - 1]", "sum({L})", "max({L} + [{I}])", "{L}.count({I})", "len({S})"),
        *("({I} if {C} else {I})", "int({F})", "table.get({S}, {I})", "pairs[-1][0]"),
        *("{S}.find({S})", "ord(({S} + 'z')[0])", "int(w[{s} % 3])", "int(t[{s} % 2].argmax())"),
        *("divmod({s}, -{p})[1]", "int((w > {s}).sum())", "w[{s} - 3:].numel()"),
    ],
    "p": ["(abs({I} % 5) + 1)", "3"],
    "s": ["({I} % 7)", "1"],
    "o": ["({I} % 9 - 4)", "0", "2", "-1"],
    "f": ["f", "g", "u", "0.5", "-2.0", "0.0"],
    "F": [
        *("({F} + {F})", "({F} - {I})", "({F} * {F})", "({I} / {p})", "({F} // 3)", "({F} % 1.5)"),
        *("min({F}, {F})", "max({F}, {s})", "abs({F})", "float({I})", "-{F}", "fs[{s} % 2 - 1]"),
        *("torch.sqrt(abs({F}))", "({F} if {C} else {F})", "float({E})", "sum(fs)", "pairs[0][1]"),
    ],
    "c": ["flag", "True", "(maybe is None)", "(turn % 2 == 0)"],
    "C": [
        *("({I} < {I})", "({I} == {I})", "({F} >= {F})", "({F} != {s})", "(not {C})"),
        *("({C} and {C})", "({C} or {C})", "({I} in {L})", "({L} == {L})", "({S} in table)"),
        *("({S} < {S})", "({S} in {S})", "{S}.startswith({S})", "{S}.endswith({S})", "bool({I})"),
        *("{S}.isalpha()", "({S} in words)", "bool({E} > {F})", "({s} in sizes)", "any({L})"),
    ],
    "l": ["xs", "ys", "zs", "rows[0]", "rows[-1]"],
    "L": [
        *("[{I}, {I}]", "({L} + {L})[:9]", "{L}[{o}:{o}]", "{L}[::-1]", "{L}[{o}::{p}]"),
        *("{L}[{o}:{o}:-{p}]", "([{I}] * {o})", "list({L})", "sorted({L})", "list(table.values())"),
        *("list(range({o}, {o}, -{p}))", "list(sizes.keys())"),
    ],
    "w": ["text", "word", "'a'", "''", "' b '", "words[0]"],
    "S": [
        *("({S} + {S})[:12]", "{S}[{o}:{o}]", "{S}.upper()", "{S}.strip()", "chr(97 + {s})"),
        *("'-'.join(words)[-9:]", "{S}.replace('a', {S})[:9]", "{S}.split('b')[-1]", "{S}[::-1]"),
    ],
    "e": ["e", "t[{s} % 2, -1]", "t[1][w[0] % 3]"],
    "E": [
        *("({E} + {E})", "({E} * {s})", "({E} - w[1])", "torch.max({E}, {E})", "{E}.clamp(-9, 9)"),
        *(
            "(t[0] * w + 0).max()",
            "(t[:, {s} % 3] + 0).min()",
            "torch.where({E} > 0, {E}, {E})",
            "(-{E})",
        ),
    ],
}
SIMPLEST = {"I": "i", "F": "f", "C": "c", "L": "l", "S": "w", "E": "e"}
STATEMENTS = [
    *("i = {I}", "k += {I}", "f = {F}", "g = {F}", "flag = {C}", "i, k = k, i", "zs = {L}"),
    *("{l}.append({I})", "{l}.insert({o}, {I})", "{l}.reverse()", "{l}.sort(reverse={C})"),
    *("{l}.extend({L}[:2])", "fs[{s} % 2] = {F}", "rows.append({L})", "rows[{s} % 2] = {l}"),
    *("text = {S}", "words.append({S})", "words.sort()", "table[{S}] = {I}", "sizes[{s}] = {L}"),
    *("pairs.append(({s}, 0.5))", "pairs.sort()", "maybe = {I}", "e = {E}", "w[{s} % 3] += {s}"),
    *("t[{s} % 2, {s} % 3] = {E}.clamp(-99, 99)", "t[0, 1:] = t[1, :2]", "w[-1] = {s}"),
    *("i = maybe if maybe is not None else 0", "words = {S}.split() + ['b']"),
]
MAY_RAISE = ["k = {l}[{o}]", "i = {l}.pop()", "k = {I} // {o}", "assert {C}", "i = table[{S}]"]


class ScriptWriter:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.depth = 0

    def program(self):
        return HEADER + self.block(2, self.random.randint(4, 9)) + FOOTER

    def block(self, indent, length):
        return "".join(self.statement(indent) for _ in range(length))

    def statement(self, indent):
        margin, draw = "    " * indent, self.random.random()
        if draw > 0.3 or indent > 3:
            return f"{margin}{self.pick(MAY_RAISE if draw > 0.98 else STATEMENTS)}\n"
        body, condition = self.block(indent + 1, self.random.randint(1, 3)), self["C"]
        jump = f"{margin}    if {self['C']}:\n{margin}        {self.pick(['break', 'continue'])}\n"
        left = f"left{indent}"
        return self.random.choice(
            [
                f"{margin}if {condition}:\n{body}",
                f"{margin}if {condition}:\n{body}{margin}else:\n{self.block(indent + 1, 1)}",
                f"{margin}for _ in range({self['o']}, 3):\n{body}{jump}{self.block(indent + 1, 1)}",
                f"{margin}{left} = 3\n{margin}while {left} > 0 and {condition}:\n"
                f"{margin}    {left} -= 1\n{jump}{body}",
            ]
        )

    def pick(self, templates):
        return self.random.choice(templates).format_map(self)

    def __getitem__(self, hole):
        """What fills a hole of a template. A capital stands for a whole expression."""
        is_simple = self.depth > 2 or self.random.random() < 0.3
        self.depth += 1
        text = self.pick(HOLES[SIMPLEST.get(hole, hole) if is_simple else hole])
        self.depth -= 1
        return text
