"""Analyses that follow a published paper."""
