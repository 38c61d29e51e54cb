"""SciPy's erf and expit as fused vector code."""
