"""A backend that writes scalar IR as Python source."""
