"""Corpus layouts -> one Utterance record -> splits -> padded batches."""
