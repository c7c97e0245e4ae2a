"""Tuned primitives. Feature maps are [batch, time, frequency, channels].

A layer computes in its input's precision. Its parameters and statistics are float32.
"""
