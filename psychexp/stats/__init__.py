"""Statistics on arrays and data frames, independent of studies and their files."""
