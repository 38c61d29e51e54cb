"""The patterns that turn one kernel into a loop nest, and what they are built from."""
