"""exp, log, sin and the rest: their axioms, and routines that compute them in plain arithmetic."""
