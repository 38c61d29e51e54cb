"""A device that runs kernels on the CPU, and reports what a real one would get wrong in silence."""
