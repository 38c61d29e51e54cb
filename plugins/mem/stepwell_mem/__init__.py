"""Pointers, memory, and the tokens that order access to it."""
