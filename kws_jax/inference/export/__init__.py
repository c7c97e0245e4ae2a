"""A trained model as one file that runs without kws_jax."""
