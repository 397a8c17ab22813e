"""Stimulus sets: preparation from photographs, generation, morphing and loading."""
