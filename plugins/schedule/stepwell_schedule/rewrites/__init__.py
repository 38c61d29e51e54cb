"""What `schedule.raise_loops` and `schedule.share` do to loops and kernels."""
