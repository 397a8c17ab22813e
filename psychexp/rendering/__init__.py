"""Luminance and geometry: from an image and a contrast to the pixel codes of a display."""
