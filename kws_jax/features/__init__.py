"""Waveform -> spectrogram, and augmentation, in pure JAX."""
