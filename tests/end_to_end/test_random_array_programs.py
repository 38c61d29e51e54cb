"""Random array programs do what NumPy does, bit for bit.

Arrays hold small whole numbers, so a sum is the same in any order. A call where that would not be
so is noticed by the plain function, and skipped. A third of the programs are wild: they have NaN,
infinities and the limits of every real dtype, and no sums of floats.
"""

import random
import textwrap

import numpy as np
from hypothesis import given, note, settings
from hypothesis import strategies as st

from stepwell_numpy.snippets import MODES, compiling, function_from, scheduled

ARRAYS = {"a": "nm", "b": "nm", "c": "mk", "d": "nk", "s": "nn", "u": "n", "v": "m", "t": "knm"}
EXTENTS = [
    *[(1, 1, 1), (0, 3, 2), (3, 0, 2), (2, 3, 4), (5, 1, 3), (1, 9, 2), (7, 8, 9), (8, 16, 4)],
    *[(17, 33, 5), (33, 15, 17), (64, 64, 2), (67, 131, 3), (70, 65, 19), (9, 1031, 2)],
    *[(131, 35, 33), (300, 31, 1), (3, 9001, 2), (520, 17, 7), (50, 270, 11), (140, 130, 2)],
]
TARGETS = [
    {},
    {"vector_bytes": 16, "narrowest_masked_access": 16},
    {"vector_bytes": 64, "vector_registers": 32, "narrowest_masked_access": 1},
    {"l1_cache": 2048, "l2_cache": 16384, "threads": 7},
]
DTYPES = ["f8", "f8", "f4", "f4", "i8", "i4", "i2", "u1"]
WILD_DTYPES = ["f8", "f8", "f4", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]
# Each group of slices leaves an axis with one length.
WHOLE = (":", ":", ":", "::-1")
CUTS = [
    WHOLE,
    ("1:", ":-1", ":0:-1"),
    ("1:-1", "2:", ":-2"),
    ("1:-1", "2:", ":-2"),
    ("::2", "::-2"),
]
CUTS_IN_LOOPS = [("i + 1:",), (":i",), ("i:i + 3",)]
ELEMENTWISE = [
    *["({} + {})", "({} + {})", "({} - {})", "({} * {})", "np.maximum({}, {})"],
    *["np.minimum({}, {})", "np.where({} > {}, {}, 2)", "(abs({}) % 5)", "({} * 2)"],
    *["np.clip({}, 0, 3)", "({} + steps)", "({} * ({} < 1))", "({} // 3)"],
]
WILD_ELEMENTWISE = [
    *["({} / (abs({}) + 1))", "np.sqrt({})", "({} // {})", "({} % {})", "np.fmax({}, {})"],
    *["np.sign({})", "np.floor({})", "np.nan_to_num({})", "(({} != {}) + np.int8(127))"],
    *["np.where(np.isfinite({}), {}, 0)", "({} * 0.1)", "({} + 127)", "np.square({})"],
]


class Writer:
    """Writes one program. A shape is a list of axes, each the name of an extent and a cut."""

    def __init__(self, chance, is_wild, is_short):
        self.chance, self.is_wild, self.is_short = chance, is_wild, is_short
        self.arrays = {x: ARRAYS[x] for x in ARRAYS if x in "acuv" or chance.random() < 0.6}
        self.parameters = [*self.arrays, "steps"]
        self.is_in_loop = False

    def body(self):
        lines = [self.statement() for _ in range(self.chance.randint(1, 1 if self.is_short else 4))]
        made = [name for name in self.arrays if name not in ARRAYS and self.chance.random() < 0.5]
        last = self.expression(self.shape(), self.chance.choice([0, 2]) if self.is_short else 2)
        return "\n".join([*lines, f"return {', '.join([*made, last])}"])

    def shape(self):
        return [(name, WHOLE) for name in self.chance.choice(["", *"nm", "nm", "nm", "nk", "mn"])]

    def shape_of(self, name):
        return [(extent, WHOLE) for extent in self.arrays[name]]

    def statement(self):
        kinds = [self.define, self.write] * 3 + [self.rebind, self.branch, self.masked, self.flat]
        kinds += [self.selected, self.scattered]
        return self.chance.choice(kinds if self.is_in_loop else [*kinds, self.loop])()

    def define(self):
        shape, name = self.shape() or [("n", WHOLE)], f"x{len(self.arrays)}"
        line = f"{name} = {self.expression(shape, 3)} + 1"
        self.arrays[name] = "".join(extent for extent, _ in shape)
        return line

    def rebind(self):
        made = [name for name in self.arrays if name not in ARRAYS]
        if not made:
            return self.write()
        name = self.chance.choice(made)
        value = self.expression(self.shape_of(name), 2)
        return f"{name} = ({name} + stored({value}, {name})).astype({name}.dtype) % 7"

    def write(self):
        name = self.chance.choice(["a", *self.arrays])
        cuts = CUTS + CUTS_IN_LOOPS * self.is_in_loop
        shape, keys = [], []
        for extent in self.arrays[name]:
            if self.chance.random() < 0.15:
                keys.append(self.position())
            else:
                shape.append((extent, self.chance.choice(cuts)))
                keys.append(self.chance.choice(shape[-1][1]))
        target, value = f"{name}[{', '.join(keys)}]", self.expression(shape, 2, is_full=False)
        if self.chance.random() < 0.4:
            value = f"{self.view(name, shape)[0]} + {self.view(name, shape)[0]} - {value}"
        if self.chance.random() < 0.6:
            return f"{target} = stored({value}, {name})"
        return f"{target} {self.chance.choice('+-')}= stored({value}, {name}).astype({name}.dtype)"

    def masked(self):
        name = self.chance.choice(list(self.arrays))
        value, mask = (self.expression(self.shape_of(name), 1, is_full=False) for _ in range(2))
        value = f"stored({value}, {name}).astype({name}.dtype)"
        return f"np.add({name}, {value}, out={name}, where={mask} > 0)"

    def selected(self):
        name = self.chance.choice(list(self.arrays))
        mask, value = (self.expression(self.shape_of(name), 1) for _ in range(2))
        value = self.chance.choice([f"{value}[m]", f"{name}[m][::-1]", f"{name}[m] * 2"])
        value = f"stored({value}, {name}).astype({name}.dtype)"
        return f"m = {mask} > 0\n{name}[m] {self.chance.choice(['=', '+='])} {value}"

    def scattered(self):
        """Indices repeat, count from the end, and are out of bounds if the axis is short."""
        name = self.chance.choice(list(self.arrays))
        at = f"(np.arange({self.chance.choice(['3', 'len(u)', 'len(v)'])}) * 7 % 5 - 2)"
        forms = ["{0}[{1}] += 1", "np.add.at({0}, {1}, {0}[{1}])", "{0}[..., {1}] *= {0}[..., {1}]"]
        return self.chance.choice(forms).format(name, at)

    def flat(self):
        """A write that reaches the array only if reshaping it gives a view."""
        name = self.chance.choice(list(self.arrays))
        flat = f"{name}{self.chance.choice(['', '', '.T', '[1:]'])}.reshape(-1)"
        cut = self.chance.choice(CUTS)
        return f"{flat}[{self.chance.choice(cut)}] -= {flat}[{self.chance.choice(cut)}] // 2"

    def branch(self):
        return f"if {self.expression([], 1)} > 0:\n    {self.write()}"

    def loop(self):
        outside, self.is_in_loop = dict(self.arrays), True
        lines = [self.statement() for _ in range(self.chance.randint(1, 2 if self.is_short else 3))]
        self.arrays, self.is_in_loop = outside, False
        trips = self.chance.choice(["steps", "steps", "2", "min(len(u), len(v), 4)"])
        return f"for i in range({trips}):\n" + textwrap.indent("\n".join(lines), "    ")

    def position(self):
        return self.chance.choice(["0", "-1", *["i"] * 3 * self.is_in_loop])

    def view(self, name, shape):
        """A view that broadcasts to the shape, and the axes of the shape that it has."""
        keys, axes = [], []
        for extent in self.arrays[name]:
            free = [at for at, (x, _) in enumerate(shape) if x == extent and at not in axes]
            axes += [self.chance.choice(free)] if free else []
            keys.append(self.chance.choice(shape[axes[-1]][1]) if free else self.position())
        text = name if set(keys) == {":"} else f"{name}[{', '.join(keys)}]"
        if axes != sorted(axes):
            text += f".transpose({np.argsort(axes).tolist()})"
        if 0 < len(axes) < len(shape):
            text += f"[{', '.join(':' if at in axes else 'None' for at in range(len(shape)))}]"
        return text, set(axes)

    def leaf(self, shape, is_full):
        recent = list(self.arrays)[-2:]
        views = [self.view(name, shape) for name in [*self.arrays, *recent, "a"]]
        self.chance.shuffle(views)
        if is_full or self.chance.random() < 0.6:
            views.sort(key=lambda view: -len(view[1]))
        text, axes = views[0]
        while is_full and len(axes) < len(shape):
            other, more = self.view(self.chance.choice(list(self.arrays)), shape)
            text, axes = (text, axes) if more <= axes else (f"({text} - {other})", axes | more)
        return text

    def expression(self, shape, depth, is_full=True):
        roll = self.chance.random()
        if depth == 0 or roll < 0.15:
            return self.leaf(shape, is_full)
        if roll < 0.35 and len(shape) < 3:
            return self.reduction(shape, depth)
        if roll < 0.47 and len(shape) < 3 and not self.is_wild:
            return self.product(shape, depth)
        if roll < 0.6 and len(shape) == 2:
            kept = self.chance.randrange(2)
            across = self.reduction([shape[kept]], depth, shape[1 - kept])
            return f"({self.expression(shape, depth - 1)} - {across}[{('::, None', 'None')[kept]}])"
        form = self.chance.choice(ELEMENTWISE + WILD_ELEMENTWISE * self.is_wild)
        fulls = [is_full and at == 0 for at in range(form.count("{}"))]
        return form.format(*(self.expression(shape, depth - 1, full) for full in fulls))

    def new_axis(self, shape):
        unused = [extent for extent in "nmk" if extent not in dict(shape)]
        return self.chance.choice(unused), self.chance.choice([WHOLE] * 5 + CUTS)

    def reduction(self, shape, depth, along=None):
        at, wider = self.chance.randint(0, len(shape)), list(shape)
        wider.insert(at, along or self.new_axis(shape))
        if not shape and self.chance.random() < 0.6:
            wider, at = [*wider, self.new_axis(wider)], None
        operand = self.expression(wider, depth - 1)
        special = ["argmin", "any", "all"] if self.is_wild else ["sum"] * 4
        name = self.chance.choice([*special, "max", "min", "argmax", "count_nonzero"])
        return f"np.{name}({f'summed({operand})' if name == 'sum' else operand}, axis={at})"

    def product(self, shape, depth):
        inner, rows = self.new_axis(shape), self.chance.randint(len(shape) == 2, len(shape) > 0)
        left = self.expression([*shape[:rows], inner], depth - 1)
        right = self.expression([inner, *shape[rows:]], depth - 1)
        return f"(factor({left}) @ factor({right}))"


class OrderMatters(BaseException):
    """NumPy does not say what the answer is."""


def summed(x):
    if not np.abs(x.astype(float)).sum() < (2**24 if x.dtype == np.float32 else 2**53):
        raise OrderMatters
    return x


def factor(x):
    if not np.abs(x.astype(float)).max(initial=0) ** 2 * max(x.shape) < 2**24:
        raise OrderMatters
    return x


def stored(x, target):
    """The copy is for the overlaps that NumPy misses."""
    if target.dtype.kind in "iu" and x.dtype.kind == "f":
        limits = np.iinfo(target.dtype)
        if not np.all((x >= limits.min) & (x < limits.max)):
            raise OrderMatters
    return x.copy()


CHECKING = {"summed": summed, "factor": factor, "stored": stored}
TRUSTING = {"summed": lambda x: x, "factor": lambda x: x, "stored": lambda x, target: x}


def laid_out(values, layout):
    if layout == "strided":
        return np.repeat(values, 2, axis=-1)[..., ::2]
    return values[::-1] if layout == "reversed" else np.array(values, order=layout)


def extremes(dtype):
    if dtype.kind == "f":
        info = np.finfo(dtype)
        return [np.nan, np.inf, -np.inf, -0.0, info.max, info.min, info.smallest_subnormal, 0.1]
    return [True] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]


def arguments(kinds, extents, is_overlapping, is_wild):
    rng, size = np.random.default_rng(0), dict(zip("nmk", extents, strict=True))
    arrays = {}
    for name, (dtype, layout) in kinds.items():
        shape = [size[x] for x in ARRAYS[name]]
        values = rng.integers(0 if dtype[0] in "u?" else -3, 4, shape).astype(dtype)
        if is_wild:
            rare = rng.choice(np.array(extremes(values.dtype), dtype), shape)
            values = np.where(rng.random(shape) < 0.1, rare, values)
        arrays[name] = laid_out(values, layout)
    if is_overlapping and "b" in arrays:
        arrays["b"] = arrays["a"][::-1]
    return [*arrays.values(), sum(extents) % 4]


def outcome(function, args):
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except (ValueError, IndexError, OverflowError, TypeError) as error:
        result = type(error)
    return [*(result if type(result) is tuple else [result]), *args]


def check_program(chance, say, is_short=False):
    """Returns how many calls were compared."""
    is_wild, compared = chance.random() < 1 / 3, 0
    dtypes = WILD_DTYPES if is_wild else DTYPES
    writer, usual = Writer(chance, is_wild, is_short), chance.choice(dtypes)
    layouts = ["C"] * chance.choice([4, 60]) + ["F", "strided", "reversed"]
    kinds = {
        name: (usual if chance.random() < 0.9 else chance.choice(dtypes), chance.choice(layouts))
        for name in writer.arrays
    }
    body, target = writer.body(), chance.choice(TARGETS)
    is_threaded, is_overlapping = chance.random() < 0.5, chance.random() < 0.15
    mode = chance.choice([*MODES, "constant", "constant"])
    say(f"{body}\n{kinds} {target} {mode} {is_threaded=} {is_overlapping=} {is_wild=}")
    plain = function_from(writer.parameters, body, **CHECKING)
    compiled = scheduled(function_from(writer.parameters, body, **TRUSTING), is_threaded, **target)
    for extents in chance.sample(EXTENTS, 1 if is_short else chance.choice([1, 1, 3])):
        say(f"{extents=}")
        try:
            expected = outcome(plain, arguments(kinds, extents, is_overlapping, is_wild))
        except OrderMatters:
            continue
        with compiling(mode):
            found = outcome(compiled, arguments(kinds, extents, is_overlapping, is_wild))
        for number, (ours, theirs) in enumerate(zip(found, expected, strict=False)):
            assert type(ours) is type(theirs), (number, ours, theirs)
            np.testing.assert_array_equal(ours, theirs, f"value {number}", strict=True)
        compared += 1
    return compared


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 2**32))
def test_a_random_program_does_what_numpy_does(seed):
    check_program(random.Random(seed), note)
