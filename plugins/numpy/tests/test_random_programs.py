"""Random programs with control flow, aliases, views and updates do what plain Python does."""

import random
import re

import numpy as np
import pytest
from hypothesis import given, note, seed, settings
from hypothesis import strategies as st

import stepwell
from stepwell_numpy.snippets import function_from, scheduled
from stepwell_numpy.testing import assert_matches

ARRAYS, INTS, FLOATS = "abuv", "nkj", "xst"
START = ["u = a + 1", "v = b * 2", "j = 1", "s = 0", "w = None", "t = 0.5"]
# A is an array's name, I an int's and F a float's. Each $ is followed by a rule to expand.
RULES = {
    "int": ["I", "I", "0", "1", "2", "-1", "len(A)", "($int + $int)", "($int - $int)",
            "(I * 2 % 5)", "($int // $int)", "($int % 3)", "min($int, $int)", "abs($int)",
            "($int if $test else $int)", "int(A[$at] > 1)"],
    "at": ["0", "-1", "1", "I", "I % 3", "$int"],
    "float": ["F", "F", "1.5", "A[$at]", "A[$at]", "$int", "($float + $float)", "($float - 1)",
              "($float * 0.5)", "($float / $float)", "max($float, $float)", "float($float)",
              "($float or $float)", "pick($float, $float)"],
    "test": ["$int < $int", "$int == $int", "$float > $float", "A[$at] > 2", "I % 2", "I > 1",
             "not ($test)", "($test and $test)", "($test or $test)", "0 <= $int < $int",
             "w is None", "any(e > F for e in A)", "$int in (I, 2)"],
    "slice": ["1:", ":-1", "::-1", "::2", ":", "$at:", ":$at", "1:3"],
    "array": ["A", "A", "A[::-1]", "A[$slice]", "A + $float", "A * 0.5", "A - A", "A.copy()",
              "(A if $test else A)", "np.zeros(len(A))"],
    "simple": ["I = $int", "I += $int", "F = $float", "F += $float", "F, F = F, F", "A = $array",
               "A, A = A, A", "a, b, u = b, u, a", "A[$at] = $float", "A[$at] += $float",
               "A[$at] = $float", "A[$slice] = $float", "A[1:] = A[:-1]", "A += $array",
               "A *= 0.5", "A[:] = $array", "A[$at], A[$at] = A[$at], A[$at]",
               "F = bump(A, $int)", "F = sum(e * F for e in A)",
               "w = A", "w = None", "A = A if w is None else w", "F = 0 if w is None else w[0]"],
    "for": ["I in range($int % 4)", "I in range(len(A))", "I in range(1, 3)", "F in A",
            "I in range($int % 5, 0, -2)", "I, F in enumerate(A)", "F, F in zip(A, A[1:])",
            "I in (0, 2)", "F in reversed(A)"],
    "leave": ["return $float", "return A", "return $int, A[$slice]", "raise KeyError(1)"],
}  # fmt: skip
# A third of the programs also have lists of numbers (P), a list of arrays and a dict.
CONTAINERS = ["p = []", "q = [1.5, 2]", "rows = [a + 0]", "d = {'f': 0, 'p': q}"]
CHANGES = ["P.append($float)", "P.append($int)", "F = P.pop()", "F = P.pop(0)", "F = P[$at]",
           "P[$at] = $float", "P = P[$slice]", "P = []", "P, P = P, P", "P += [$float]",
           "I = len(P)", "F = sum(P)", "P = [e * 2 for e in A if $test]", "A[:1] = P[-1:]",
           "rows.append(A + 0)", "rows.append(A)", "A = rows[$at]", "A = rows.pop()",
           "A = np.concatenate(rows)", "d['f'] += $float", "d['p'] = P", "d['p'].append(F)",
           "F = d['f']", "P = P + P", "P.insert($at, F)"]  # fmt: skip
HELPERS = """
def pick(p, q):
    if p > q:
        return p - q
    return q
def bump(w, stop):
    for i in range(len(w)):
        if i == stop:
            return w[i]
        w[i] += 1
    return 0
"""


class Writer:
    def __init__(self, rng):
        self.rng, self.has_containers = rng, rng.random() < 1 / 3

    def expand(self, rule, depth=0):
        is_change = rule == "simple" and self.has_containers and self.rng.random() < 0.6
        options = CHANGES if is_change else RULES[rule]
        text = self.rng.choice([o for o in options if "$" not in o] if depth > 2 else options)
        names = {"A": ARRAYS, "I": INTS, "F": FLOATS, "P": "pq"}
        head, *rest = "".join(self.rng.choice(names.get(c, c)) for c in text).split("$")
        for piece in rest:
            inner = next(name for name in RULES if piece.startswith(name))
            head += self.expand(inner, depth + 1) + piece.removeprefix(inner)
        return head

    def block(self, depth, in_loop):
        count = self.rng.randint(1, 3 if depth else 4)
        return ["    " + line for _ in range(count) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        kind = self.rng.choice(["simple"] * (3 + 3 * depth) + ["jump", "if", "for", "for", "while"])
        if kind == "simple" or depth > 2:
            return [self.expand("simple")]
        if kind == "jump":
            jump = self.rng.choice([self.expand("leave"), *["break", "continue"] * in_loop])
            return [f"if {self.expand('test')}:", "    " + jump]
        if kind == "while":
            fuel = f"fuel{depth}"
            lines = [f"{fuel} = 0", f"while {fuel} < 3 and {self.expand('test')}:"]
            lines.append(f"    {fuel} += 1")
        else:
            lines = [f"{kind} {self.expand('test' if kind == 'if' else 'for')}:"]
        lines += self.block(depth + 1, in_loop or kind != "if")
        if self.rng.random() < (0.5 if kind == "if" else 0.15):
            lines += ["else:", *self.block(depth + 1, in_loop)]
        return lines

    def program(self):
        copies = [f"{name} + 0" for name in self.rng.sample(ARRAYS, 2)]
        results = ", ".join([*INTS, *FLOATS, *copies, self.rng.choice(ARRAYS)])
        lines = [line.removeprefix("    ") for line in self.block(0, False)]
        if self.has_containers:
            # An array from a list of run-time length comes back as a copy.
            lines = [re.sub(r"return (\w|.*\])$", r"return \1 + 0", x) for x in CONTAINERS + lines]
            results += " + 0, p, q, d, [row + 0 for row in rows]"
        return "\n".join([*START, *lines, f"return {results}"])


def arguments(rng, layout, size):
    memory = np.array([float(rng.randint(-2, 6)) for _ in range(4 * size + 1)])
    first = memory[:size]
    a, b = {
        "apart": (first, memory[size : 2 * size]),
        "strided": (memory[: 2 * size : 2], memory[3 * size :][::-1][:size]),
        "shifted": (first, memory[1 : size + 1]),
        "same": (first, first),
    }[layout]
    return a, b, rng.randint(0, 3), rng.randint(-1, 2), rng.choice([0.0, 1.5, -2.0])


def check_program(rng, say, backend="llvm"):
    """Returns how many calls were compared. The later sizes are run-time extents."""
    say(body := Writer(rng).program())
    plain = function_from("abnkx", HELPERS + body)
    is_threaded = rng.random() < 0.5 and backend == "llvm"
    jitted = scheduled(plain, True) if is_threaded else stepwell.jit(plain, backend=backend)
    layout = rng.choice(["apart"] * 4 + ["strided", "shifted", "same"])
    sizes = rng.choice([(4, 4), (4, 4), (4, 5, 5), (5, rng.choice([0, 1, 3, 19]))])
    for compared, size in enumerate(sizes):
        args = arguments(rng, layout, size)
        say(f"{layout} {is_threaded=} {args}")
        try:
            assert_matches(jitted, *args)
        except stepwell.CompileError as error:
            if "cannot be tracked" not in error.cause:
                raise
            return compared
        except AssertionError as error:
            if "the integer does not fit 64 bits" not in str(error.__cause__):
                raise
            return compared
    return len(sizes)


@pytest.mark.parametrize("backend", ["llvm", "interp"])
@seed(2)
@settings(max_examples=20, deadline=None, database=None)
@given(number=st.integers(0, 2**32))
def test_random_program(backend, number):
    check_program(random.Random(number), note, backend)
