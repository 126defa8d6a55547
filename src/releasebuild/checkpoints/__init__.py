"""What the steps for model weights share."""
