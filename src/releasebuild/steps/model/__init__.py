"""The steps for models."""
