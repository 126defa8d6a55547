"""From a step's first byte to its files' final names: staging, writers and the commit."""
