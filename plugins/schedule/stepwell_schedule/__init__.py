"""How kernels run: decisions as data, a cost model that makes them, patterns that obey them."""
