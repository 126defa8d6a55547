"""What the engine tells the outside: events while it works, and results at the end."""
