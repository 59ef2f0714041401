"""Converts, runs and checks Core ML models on any CPU."""
