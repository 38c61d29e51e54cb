"""A small image classifier, built as IR for batches of any size, with its weights as literals."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stepwell import Compiler, Module, build_function
from stepwell_tensor import api as t

SIDE, CLASSES = 16, 10
FEATURES = 8 * (SIDE // 4) ** 2


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * 0.2


LAYERS = [(random(4, 3, 3, 3), random(4, 1, 1)), (random(8, 4, 3, 3), random(8, 1, 1))]
DENSE = random(FEATURES, CLASSES)


def network(x):
    """The score of each class for each image, and the best class."""
    for filters, bias in LAYERS:
        x = t.conv(x, t.literal(filters), padding=1) + t.literal(bias)
        x = t.max_pool(t.maximum(x, 0), (2, 2))
    scores = t.matmul(t.reshape(x, (-1, FEATURES)), t.literal(DENSE))
    return scores, t.argmax(scores, 1)


def build():
    images = t.tensor_type(np.float32, None, 3, SIDE, SIDE)
    return Module((build_function("classify", [images], network),))


def with_numpy(x):
    for filters, bias in LAYERS:
        patches = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        x = np.maximum(np.einsum("ncijkl,ockl->noij", patches, filters) + bias, 0)
        x = sliding_window_view(x, (2, 2), (2, 3))[:, :, ::2, ::2].max((-2, -1))
    scores = x.reshape(-1, FEATURES) @ DENSE
    return scores, scores.argmax(1)


def arguments(batch):
    return (random(batch, 3, SIDE, SIDE) * 25,)


def main():
    classify, args = Compiler().compile(build()), arguments(8)
    print("Stepwell", classify(*args)[1])
    print("NumPy   ", with_numpy(*args)[1])


if __name__ == "__main__":
    main()
