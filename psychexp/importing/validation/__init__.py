"""Checks that a mapping reads a batch of logs correctly."""
