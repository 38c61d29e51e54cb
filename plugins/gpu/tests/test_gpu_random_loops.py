"""Random loops between kernels: whichever are made parallel or moved, the answers are NumPy's."""

import random
import textwrap

import numpy as np
from hypothesis import given, note, settings
from hypothesis import strategies as st

from stepwell_gpu.testing import BACKEND, watching
from stepwell_numpy.snippets import MODES, compiling, function_from
from stepwell_numpy.testing import assert_matches

N = 41
KERNELS = [
    "a += b",
    "c = a * 2 - c",
    "m[:] = m.T - a",
    "b = m.sum(axis=1) % 7",
    "m -= m.max(axis=1, keepdims=True)",
    "a, c = c, a",
    "s = s + c.sum() % 5",
    "b = np.sort(b)",
    "c[3] = s",
    "a[at] = c",
    "c = np.cumsum(c % 3)",
    "np.add.at(b, at, a)",
]


class Writer:
    def __init__(self, chance):
        self.pick, self.chance = chance.choice, chance

    def place(self, loops):
        def at():
            i = self.pick(loops)
            odd = [
                f"{i} - 1",
                f"at[{i}]",
                f"{N - 1} - {i}",
                f"{i} // 2",
                "2",
                f"at[{i}] + {i} // 40",
            ]
            return i if self.chance.random() < 0.65 else self.pick(odd)

        name = self.pick("abcmm" if loops[1:] else "aabbccm")
        return f"m[{at()}, {at()}]" if name == "m" else f"{name}[{at()}]"

    def statement(self, loops):
        target, x, y = (self.place(loops) for _ in range(3))
        i = loops[-1]
        return self.pick(
            [
                *[f"{target} = {x} - {y}", f"{target} += {x}", f"{target} = {i}"] * 2,
                f"{target} = max({target}, {x})",
                f"if {x} > 0:\n    {target} = {y}",
                f"s += {x}\n{target} = s",
                f"{target} = s\ns = max(s, {x})",
                f"if {x} > 0:\n    s += {y}\n{target} += s",
                f"m[{i}] += {self.pick(['a', x, f'm[{i} - 1]', f'm[:, {i}]'])}",
                f"m[at[{i}]] {self.pick(['=', '+='])} b",
                f"{target} = m[{i}, :{self.pick([i, ''])}].sum()",
            ]
        )

    def loop(self, outer=()):
        loops = [*outer, "ij"[len(outer)]]
        nests = not outer and self.chance.random() < 0.3
        count = self.pick([0, 0, 0, 1] if nests else [1, 1, 1, 2])
        body = [self.statement(loops) for _ in range(count)] + ([self.loop(loops)] if nests else [])
        self.chance.shuffle(body)
        trips = self.pick(["len(a)", f"{N}", f"1, {N}", "35", *outer])
        return f"for {loops[-1]} in range({trips}):\n" + textwrap.indent("\n".join(body), "    ")

    def body(self):
        parts = [self.loop(), *self.chance.sample(KERNELS, 2)]
        self.chance.shuffle(parts)
        text = "\n".join(parts)
        if self.chance.random() < 0.3:
            text = "for _ in range(2):\n" + textwrap.indent(text, "    ")
        copies = [f"{name} = {name} + 0" for name in "abm" if self.chance.random() < 0.5]
        return "\n".join([*copies, "c, s = a - b, a[0]", text, "return a, b, c, m, s"])


def check_program(seed, say):
    chance, rng = random.Random(seed), np.random.default_rng(seed)
    body, mode = Writer(chance).body(), chance.choice(MODES)
    say(f"{body}\n{mode}")
    a, b, m = (rng.integers(-3, 4, shape) for shape in (N, N, (N, N)))
    at = rng.integers(-N, N, N)
    at[-1] = chance.choice([0, 0, N - 1])
    with compiling(mode), watching():
        assert_matches(function_from(["a", "b", "m", "at"], body), a, b, m, at, backend=BACKEND)


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 2**32))
def test_a_random_loop_does_what_numpy_does(seed):
    check_program(seed, note)
