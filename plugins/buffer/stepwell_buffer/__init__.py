"""Buffers in memory, the kernels that fill them, and their way down to pointers."""
