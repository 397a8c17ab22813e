"""Each subject's separating hyperplanes, and what distance from them predicts."""
