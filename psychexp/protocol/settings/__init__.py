"""The settings in `protocol.toml`."""
