"""An OpenGL texture that PsychoPy draws with its 8-bit values unchanged."""

import ctypes
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np


class Texture:
    """A texture that an ImageStim draws as it would a movie's frame.

    If it gets an array instead, PsychoPy builds a float texture with mipmaps on every frame, and
    draws the negative half of an RGB array as black, which would break Mono++.
    """

    def __init__(self, window: Any, size: np.ndarray, centre: np.ndarray) -> None:
        """Create an empty texture. `size` and `centre` are (x, y) in PsychoPy's "norm" units."""
        from psychopy import visual
        from pyglet import gl

        self._gl = gl
        self._centre = centre
        self._shape: tuple[int, ...] = ()  # of the allocated storage
        self._texture_id = gl.GLuint()
        gl.glGenTextures(1, ctypes.byref(self._texture_id))
        gl.glBindTexture(gl.GL_TEXTURE_2D, self._texture_id)
        for filter_parameter in (gl.GL_TEXTURE_MIN_FILTER, gl.GL_TEXTURE_MAG_FILTER):
            gl.glTexParameteri(gl.GL_TEXTURE_2D, filter_parameter, gl.GL_NEAREST)
        gl.glBindTexture(gl.GL_TEXTURE_2D, 0)
        self._image_stim = visual.ImageStim(
            window, units="norm", size=size, pos=centre, autoLog=False
        )
        self._image_stim.image = SimpleNamespace(colorTexture=self._texture_id)

    def upload_pixels(self, pixels: np.ndarray) -> None:
        """Replace the contents with `pixels`: uint8, height × width (× 3 for RGB)."""
        gl = self._gl
        if pixels.ndim == 2:
            pixels = np.ascontiguousarray(pixels)
            stored_format, pixel_format = gl.GL_LUMINANCE8, gl.GL_LUMINANCE
        else:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
            stored_format, pixel_format = gl.GL_RGBA8, gl.GL_RGBA
        height_px, width_px = pixels.shape[:2]
        gl.glBindTexture(gl.GL_TEXTURE_2D, self._texture_id)
        gl.glPixelStorei(gl.GL_UNPACK_ALIGNMENT, 1)  # the rows have no padding
        source = (pixel_format, gl.GL_UNSIGNED_BYTE, pixels.ctypes.data)
        # Each 0 is the mipmap level, an offset or the border.
        if pixels.shape == self._shape:
            gl.glTexSubImage2D(gl.GL_TEXTURE_2D, 0, 0, 0, width_px, height_px, *source)
        else:
            gl.glTexImage2D(gl.GL_TEXTURE_2D, 0, stored_format, width_px, height_px, 0, *source)
            self._shape = pixels.shape
        gl.glBindTexture(gl.GL_TEXTURE_2D, 0)

    def set_centre(self, centre: np.ndarray) -> None:
        """Move the texture to `centre`, in "norm" units."""
        if not np.array_equal(centre, self._centre):
            self._centre = centre
            self._image_stim.pos = centre

    def draw(self) -> None:
        """Draw the texture into the window's back buffer."""
        self._image_stim.draw()

    def delete(self) -> None:
        """Release the texture's graphics memory."""
        self._gl.glDeleteTextures(1, ctypes.byref(self._texture_id))
