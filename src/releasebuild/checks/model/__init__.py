"""What `model-check` looks for."""
