"""Run compiled functions on a Dask cluster: here, two worker processes on this machine.

It needs `pip install "dask[array,distributed]"`.
"""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import stepwell


@stepwell.jit
def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@stepwell.jit
def diffuse(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def compiles():
    """For each function: the specializations that this process has, and those that it compiled."""
    return [(f.compile_count, f.compile_count - f.cache_hits) for f in (softmax, diffuse)]


def main():
    data = np.random.default_rng(0).random((3200, 200))
    # Dask's threads already use the cores, so Stepwell needs none of its own.
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # or its status page takes port 8787
        env={"STEPWELL_NUM_THREADS": "1"},
    )
    with cluster, Client(cluster) as client:
        x = da.from_array(data, chunks=(200, 200))
        # Without `meta`, Dask would call each function here, on an empty array.
        found = x.map_blocks(softmax, meta=np.empty((0, 0))).compute()
        np.testing.assert_allclose(found, softmax.__wrapped__(data))
        print("map_blocks agrees with NumPy")

        found = x.map_overlap(
            diffuse, depth={0: 5}, boundary="periodic", meta=np.empty((0, 0)), steps=5
        )
        expected = diffuse.__wrapped__(np.pad(data, [(5, 5), (0, 0)], "wrap"), 5)[5:-5]
        np.testing.assert_allclose(found.compute(), expected)
        print("map_overlap agrees with NumPy")

        for worker, counts in client.run(compiles).items():
            print(f"{worker} has (specializations, compiles): {counts}")


if __name__ == "__main__":
    main()
