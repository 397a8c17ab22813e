"""The design of a session: its settings, the segments of a trial, its plan and its schedule."""
