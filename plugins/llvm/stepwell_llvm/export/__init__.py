"""Object files for C programs, which need no Python."""
