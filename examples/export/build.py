"""Write softmax.o and softmax.h, for main.c to call.

python build.py && cc main.c softmax.o -lm -pthread && ./a.out
"""

import numpy as np

import stepwell


@stepwell.jit
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


if __name__ == "__main__":
    softmax.export("softmax.o", (np.ones((2, 3)),))
