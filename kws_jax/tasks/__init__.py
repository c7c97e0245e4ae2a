"""What a network is trained to do: loss, decoding and metrics."""
