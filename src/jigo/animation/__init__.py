"""Animations. A scene says what each frame shows, and a writer turns frames into a file."""

from jigo.animation.animation import Animation
from jigo.animation.dispatch import animate

__all__ = ["Animation", "animate"]
