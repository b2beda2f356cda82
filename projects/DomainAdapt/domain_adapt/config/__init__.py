"""Config keys: their defaults and limits, reading and writing them, and methods."""
