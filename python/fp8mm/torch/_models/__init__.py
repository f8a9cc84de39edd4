"""Puts FP8 weights into other libraries' models."""
