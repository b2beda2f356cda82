"""A mean teacher (Tarvainen and Valpola, 2017), with hard or soft targets."""

from . import term  # noqa: F401
