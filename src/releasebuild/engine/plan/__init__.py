"""What there is to do: the order of the steps, each one's inputs, and its verdict."""
