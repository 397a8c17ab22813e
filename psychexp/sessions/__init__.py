"""The session file: JSON Lines, append-only, with a checksum on every record."""
