# mypy: ignore-errors
"""`heapq`, traced like `prelude.py`. `before(a, b)` says whether a belongs nearer the top."""


def is_less(a, b):
    return a < b


def is_greater(a, b):
    return b < a


def heappush(before, heap, item, /):
    heap.append(item)
    _rise(before, heap, len(heap) - 1, 0, item)


def heappop(before, heap, /):
    last = heap.pop()
    return heapreplace(before, heap, last) if heap else last


def heapreplace(before, heap, item, /):
    top = heap[0]
    _sink(before, heap, 0, item)
    return top


def heappushpop(before, heap, item, /):
    return heapreplace(before, heap, item) if heap and before(heap[0], item) else item


def nsmallest(n, iterable, key=None):
    return sorted(iterable, key=key)[: max(n, 0)]


def nlargest(n, iterable, key=None):
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def heapify(before, heap, /):
    for at in range(len(heap) // 2 - 1, -1, -1):
        _sink(before, heap, at, heap[at])


def _rise(before, heap, hole, top, item):
    while hole > top and before(item, heap[(hole - 1) // 2]):
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = item


def _sink(before, heap, top, item):
    """The hole goes all the way down before the item rises, which leaves the heap as Python's."""
    hole = top
    while 2 * hole + 1 < len(heap):
        left = 2 * hole + 1
        child = (
            left + 1 if left + 1 < len(heap) and not before(heap[left], heap[left + 1]) else left
        )
        heap[hole] = heap[child]
        hole = child
    _rise(before, heap, hole, top, item)
