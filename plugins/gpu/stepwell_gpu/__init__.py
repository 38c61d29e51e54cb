"""The same programs on NVIDIA GPUs: device axioms, offloading, and the CUDA backends."""
