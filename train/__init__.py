"""Trains, evaluates and applies the two papers' models."""
