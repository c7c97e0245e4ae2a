"""A recogniser's scores -> text: the best path, beam search, and n-gram language models."""
