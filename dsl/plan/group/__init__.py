"""Which statements can share a launch."""
