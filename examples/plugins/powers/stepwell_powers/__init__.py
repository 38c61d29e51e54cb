"""Compile 2 ** x as exp2."""
