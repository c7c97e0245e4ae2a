"""One module for each corpus layout, and the code that they share. registry.py lists them."""
