"""Drawing in metres, with no display and no OpenGL."""

import numpy as np
from PIL import Image, ImageDraw

Point = tuple[float, float]

INK, FAINT, BODY, GOAL, ALARM = "#22303c", "#d5dbe1", "#2a6fb0", "#2e9e5b", "#d1382c"
OVERSAMPLING = 2  # Pillow does not anti-alias shapes, so they are drawn large and reduced.


class Canvas:
    """A white picture of `width` by `height` pixels, `span` metres wide, with the origin in the middle."""

    def __init__(self, width: int, height: int, span: float):
        self._image = Image.new("RGB", (width * OVERSAMPLING, height * OVERSAMPLING), "white")
        self._draw = ImageDraw.Draw(self._image)
        self._scale = self._image.width / span

    def line(self, start: Point, end: Point, width: float, colour: str) -> None:
        self._draw.line([self._pixel(start), self._pixel(end)], colour, round(width * self._scale))

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        self._draw.circle(self._pixel(centre), radius * self._scale, colour)

    def text(self, centre: Point, words: str, colour: str = INK) -> None:
        self._draw.text(self._pixel(centre), words, colour, anchor="mm", font_size=13 * OVERSAMPLING)

    def pole(self, pivot: Point, angle: float, colour: str) -> None:
        """A rod of one metre, `angle` radians clockwise from upright."""
        tip = (pivot[0] + np.sin(angle), pivot[1] + np.cos(angle))
        self.line(pivot, tip, 0.07, colour)
        self.disc(tip, 0.035, colour)
        self.disc(pivot, 0.05, FAINT)

    def pixels(self) -> np.ndarray:
        return np.array(self._image.reduce(OVERSAMPLING))

    def _pixel(self, point: Point) -> Point:
        return self._image.width / 2 + point[0] * self._scale, self._image.height / 2 - point[1] * self._scale
