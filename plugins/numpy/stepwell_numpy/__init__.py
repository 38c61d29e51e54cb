"""The NumPy frontend: Python source to tensor IR, with signatures and guards."""
