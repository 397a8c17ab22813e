"""Convert other programs' logs to sessions."""
