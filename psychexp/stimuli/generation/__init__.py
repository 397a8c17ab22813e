"""Synthetic stimulus sets."""
