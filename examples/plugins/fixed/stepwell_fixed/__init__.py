"""Saturating fixed-point numbers."""
