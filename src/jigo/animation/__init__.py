"""Animations. A scene says what each frame shows, and a writer turns frames into a file."""

from .animation import Animation
from .learning import animate

__all__ = ["Animation", "animate"]
