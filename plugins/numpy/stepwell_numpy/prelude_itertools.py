# mypy: ignore-errors
"""`itertools`, traced like `prelude.py`."""

import operator
from types import GeneratorType

from stepwell_numpy.prelude import NOTHING
from stepwell_numpy.trace import refuse


def accumulate(iterable, func=None, *, initial=None):
    total = NOTHING
    if initial is not None:
        total = initial
        yield total
    for item in iterable:
        total = item if total is NOTHING else (func or operator.add)(total, item)
        yield total


def product(pools):
    if len(pools) == 0:
        yield ()
    else:
        for item in pools[0]:
            for rest in product(pools[1:]):
                yield (item, *rest)


def combinations(pool, r, gap, start=0):
    if r == 0:
        yield ()
    else:
        for i in range(start, len(pool)):
            for rest in combinations(pool, r - 1, gap, i + gap):
                yield (pool[i], *rest)


def chain(*iterables):
    for items in iterables:
        yield from items


def count(start=0, step=1):
    while True:
        yield start
        start += step


def pairwise(iterable, /):
    previous = NOTHING
    for item in iterable:
        if previous is not NOTHING:
            yield previous, item
        previous = item


def permutations(pool, r, used=()):
    if r == 0:
        yield ()
    else:
        for i in range(len(pool)):
            if i not in used:
                for rest in permutations(pool, r - 1, (*used, i)):
                    yield (pool[i], *rest)


def from_iterable(iterables, /):
    for items in iterables:
        yield from items


def repeat(object, times=None):
    for done in count():
        if times is not None and done >= times:
            return
        yield object


def cycle(iterable, /):
    saved = list(iterable)
    while saved:
        yield from saved


def islice(iterable, *ends):
    part = slice(*ends)
    start, step = part.start or 0, 1 if part.step is None else part.step
    if start < 0 or step < 1 or (part.stop or 0) < 0:
        raise ValueError("the indices of islice() must not be negative")
    if part.stop is None or part.stop > start:
        for at, item in enumerate(iterable):
            if at >= start and (at - start) % step == 0:
                yield item
            if at + 1 == part.stop:
                return


def batched(iterable, n, *, strict=False):
    if n < 1:
        raise ValueError("n must be at least one")
    if isinstance(iterable, GeneratorType):
        refuse("batched() of a generator is not supported", "make a list of it first")
    return _batches(list(iterable), n, strict)


def _batches(items, n, strict):
    for start in range(0, len(items) - n + 1, n):
        yield tuple([items[start + at] for at in range(n)])
    if left := len(items) % n:
        if strict:
            raise ValueError("batched(): incomplete batch")
        yield tuple([items[at - left] for at in range(left)])


def starmap(function, iterable, /):
    for args in iterable:
        yield function(*args)


def takewhile(predicate, iterable, /):
    for item in iterable:
        if not predicate(item):
            return
        yield item


def dropwhile(predicate, iterable, /):
    is_dropping = True
    for item in iterable:
        is_dropping = is_dropping and bool(predicate(item))
        if not is_dropping:
            yield item


def compress(data, selectors):
    return (item for item, is_kept in zip(data, selectors, strict=False) if is_kept)


def zip_longest(*iterables, fillvalue=None):
    columns = [list(each) for each in iterables]
    for at in range(max([0, *map(len, columns)])):
        yield tuple([each[at] if at < len(each) else fillvalue for each in columns])
