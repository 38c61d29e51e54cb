"""This plugin contributes only its backend, which has an entry point of its own."""
