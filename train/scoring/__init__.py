"""Testing: a model's probabilities, their metrics, and the report."""
