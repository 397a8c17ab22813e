"""Psychometric functions: maximum-likelihood fits, posterior estimates and QUEST+."""
