"""Translators that train together with the detector."""
