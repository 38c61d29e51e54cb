"""The CPU backend: an emitter of LLVM IR, a JIT, a thread pool and a native entry point."""
