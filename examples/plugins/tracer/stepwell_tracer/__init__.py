"""A frontend that traces straight-line code on floats."""
