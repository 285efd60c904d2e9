"""What stops a run before it publishes."""
