"""Flax Linen networks, and the record of a searched architecture."""
