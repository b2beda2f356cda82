"""Boxes, matching, losses and convolutions: tensors in and out, and nothing of the product."""
