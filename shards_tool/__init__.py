"""Packs videos into shards, and inspects shards."""
