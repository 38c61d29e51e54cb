"""An expansion pattern that sweeps 3-D stencils in bands that fit the cache."""
