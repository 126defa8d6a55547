"""The spec for a model."""
