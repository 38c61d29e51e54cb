"""A transformer's causal attention block, built as IR for sequences of any length."""

import numpy as np

from stepwell import Compiler, Module, build_function
from stepwell_tensor import api as t

WIDTH, HEADS = 64, 4
SCALE = (WIDTH // HEADS) ** -0.5


def softmax(scores):
    weights = t.exp(scores - t.max(scores, -1, keepdims=True))
    return weights / t.sum(weights, -1, keepdims=True)


def block(x, to_query, to_key, to_value, to_output):
    length = t.shape(x)[0]

    def by_head(weights):
        return t.reshape(t.matmul(x, weights), (length, HEADS, WIDTH // HEADS))

    scores = t.einsum("qhd,khd->hqk", by_head(to_query), by_head(to_key)) * SCALE
    is_visible = t.generate((length, length), lambda query, key: key <= query)
    weights = softmax(t.where(is_visible, scores, -np.inf))
    mixed = t.einsum("hqk,khd->qhd", weights, by_head(to_value))
    return x + t.matmul(t.reshape(mixed, (length, WIDTH)), to_output)


def build():
    tokens, weights = (t.tensor_type(np.float32, rows, WIDTH) for rows in (None, WIDTH))
    return Module((build_function("attention", [tokens, *[weights] * 4], block),))


def with_numpy(x, to_query, to_key, to_value, to_output):
    query, key, value = (
        (x @ weights).reshape(len(x), HEADS, -1).swapaxes(0, 1)
        for weights in (to_query, to_key, to_value)
    )
    scores = np.where(np.tri(len(x), dtype=bool), query @ key.mT * SCALE, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = (weights / weights.sum(-1, keepdims=True)) @ value
    return x + mixed.swapaxes(0, 1).reshape(x.shape) @ to_output


def arguments(length):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((4, WIDTH, WIDTH), np.float32) * WIDTH**-0.5
    return rng.standard_normal((length, WIDTH), np.float32), *weights


def main():
    attention, args = Compiler().compile(build()), arguments(100)
    result = attention(*args)
    print(f"{result.shape} differs from NumPy by {np.abs(result - with_numpy(*args)).max():.1e}")


if __name__ == "__main__":
    main()
