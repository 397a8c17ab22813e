"""Statistical power and model recovery in simulated studies."""
