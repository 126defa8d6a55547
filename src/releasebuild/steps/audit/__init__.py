"""The gate for a release as a whole."""
