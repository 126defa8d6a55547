"""How `template` renders: what a template sees, and how values stay text."""
