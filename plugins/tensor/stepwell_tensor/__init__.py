"""Tensors as values: their axioms, fusion, and their way down to buffers."""
