# mypy: ignore-errors
"""Functions that are plain Python, and that are traced like a user's helpers.

A refusal inside one is reported at the user's call.
"""

import operator

import numpy as np

from stepwell_numpy.trace import refuse

NOTHING = object()


def map_each(function, items):
    for item in items:
        yield function(item)


def filter_each(function, items, /):
    for item in items:
        if item if function is None else function(item):
            yield item


def pairs_of(mapping):
    """What `**` takes from it."""
    if not hasattr(mapping, "keys"):
        raise TypeError("the object is not a mapping")
    for key in mapping.keys():  # noqa: SIM118
        yield key, mapping[key]


def enumerate_each(items, start):
    for item in items:
        yield start, item
        start += 1


def zip_each(before, items, after):
    """Beside one generator, whose other partners are lists."""
    lengths = [len(each) for each in (*before, *after)]
    if 0 in lengths:
        return
    for at, item in enumerate(items):
        yield (*[each[at] for each in before], item, *[each[at] for each in after])
        if at + 1 in lengths:
            return


def extreme(beats, items, key, default):
    best = best_key = NOTHING
    for item in items:
        item_key = item if key is None else key(item)
        if best_key is NOTHING or beats(item_key, best_key):
            best, best_key = item, item_key
    if best is NOTHING:
        if default is NOTHING:
            raise ValueError("the sequence is empty")
        return default
    return best


def first(items, default=NOTHING, /):
    for item in items:
        return item
    if default is NOTHING:
        raise StopIteration
    return default


def reduce(function, items, /, initial=NOTHING):
    total = initial
    for item in items:
        total = item if total is NOTHING else function(total, item)
    if total is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def contains(items, wanted):
    return any(item == wanted for item in items)


def index(items, wanted, /):
    for at, item in enumerate(items):
        if item == wanted:
            return at
    raise ValueError("the item is not in the list")


def count_of(items, wanted, /):
    return sum(bool(item == wanted) for item in items)


def remove(items, wanted, /):
    items.pop(index(items, wanted))


def insert(items, at, item, /):
    items[:] = [*items[:at], item, *items[at:]]


def reverse(items, /):
    items[:] = items[::-1]


def sort(items, /, *, key=None, reverse=False):
    items[:] = sorted(items, key=key, reverse=reverse)


def in_order(order_of, iterable, key, reverse):
    items = list(iterable.unordered() if hasattr(iterable, "unordered") else iterable)
    keys = items if key is None else [key(item) for item in items]
    return [items[at] for at in order_of(keys, reverse)]


def nearest_float(number):
    return float(number)


def rounding_error(number):
    if isinstance(number, int):
        low = number & 2047  # the rest fits a float
        return float(number - low) - float(number) + low
    return 0.0


def bisect_left(a, x):
    return _bisect(a, lambda item: item < x)


def bisect_right(a, x):
    return _bisect(a, lambda item: not x < item)


def insort_left(a, x):
    a.insert(bisect_left(a, x), x)


def insort_right(a, x):
    a.insert(bisect_right(a, x), x)


def _bisect(items, is_before):
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        if is_before(items[middle]):
            low = middle + 1
        else:
            high = middle
    return low


def gcd(*integers):
    a = 0
    for each in integers:
        b = abs(operator.index(each))
        while b:
            a, b = b, a % b
    return a


def bit_length(n):
    bits, n = 0, abs(n)
    while n:
        bits, n = bits + 1, n >> 1
    return bits


def ndenumerate(arr):
    array = np.asarray(arr)
    for at in np.ndindex(array.shape):
        yield at, array[at]


def fromfunction(function, shape, *, dtype=float, **kwargs):
    return function(*np.indices(shape, dtype=dtype), **kwargs)


def fromiter(iter, dtype, count=-1):
    items = []
    if count:
        for item in iter:
            items.append(item)
            if len(items) == count:
                break
    if len(items) < count:
        raise ValueError("iterator too short")
    return np.array(items, dtype)


def vectorized(function, otypes, /, *args):
    """NumPy calls it on Python's numbers, and takes the dtype from a first call on its own."""
    arrays = np.broadcast_arrays(*args)
    flat = [array.ravel() for array in arrays]
    if otypes is not None:
        dtype = otypes[0]
    elif flat[0].size:
        dtype = np.asarray(function(*[each[0] for each in flat])).dtype
    else:
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    result = np.empty(flat[0].size, dtype)
    for at in range(result.size):
        result[at] = function(*[each[at].item() for each in flat])
    return result.reshape(arrays[0].shape)


def apply_along_axis(func1d, axis, arr, *args, **kwargs):
    lines = np.moveaxis(np.asarray(arr), axis, -1)
    outer = lines.shape[:-1]
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    sample = np.asarray(func1d(lines[(0,) * len(outer)], *args, **kwargs))
    result = np.empty(outer + sample.shape, sample.dtype)
    result[(0,) * len(outer)] = sample
    for at in np.ndindex(outer):
        if any(at):
            result[at] = func1d(lines[at], *args, **kwargs)
    start = axis % lines.ndim
    axes = list(range(result.ndim))
    return result.transpose(axes[:start] + axes[len(outer) :] + axes[start : len(outer)])


def piecewise(x, condlist, funclist):
    x = np.asarray(x)
    if np.isscalar(condlist) or (x.ndim and not isinstance(condlist[0], (list, np.ndarray))):
        condlist = [condlist]
    conditions = [np.asarray(each, bool) for each in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(conditions, axis=0))
    elif len(funclist) != len(conditions):
        raise ValueError("there must be as many functions as conditions, or one more")
    result = np.zeros_like(x)
    for condition, function in zip(conditions, funclist, strict=True):
        if not callable(function):
            result[condition] = function
        elif condition.any():
            result[condition] = function(x[condition])
    return result


def unstack(x, /, *, axis=0):
    return tuple(np.moveaxis(x, axis, 0))


def rollaxis(a, axis, start=0):
    source, place = range(a.ndim)[axis], start + a.ndim if start < 0 else start
    return np.moveaxis(a, source, place - 1 if source < place else place)


def trim_zeros(filt, trim="fb"):
    if np.ndim(filt) != 1:
        refuse("np.trim_zeros of other than one dimension is not supported")
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError("`trim` must be f, b or both")
    kept = np.flatnonzero(filt)
    if not len(kept):
        return filt[:0]
    return filt[
        kept[0] if "f" in trim.lower() else 0 : kept[-1] + 1 if "b" in trim.lower() else len(filt)
    ]


def choice(below, seq):
    if not len(seq):
        raise IndexError("Cannot choose from an empty sequence")
    return seq[below(len(seq))]


def shuffle(below, x):
    for last in range(len(x) - 1, 0, -1):
        other = below(last + 1)
        x[last], x[other] = x[other], x[last]


def shuffle_by(shuffle_array, x):
    order = np.arange(len(x))
    shuffle_array(order)
    x[:] = [x[at] for at in order]


def is_integer(x):
    return bool(x % 1 == 0)
