"""Simulated observers."""
