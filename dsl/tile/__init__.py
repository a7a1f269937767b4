"""The tile IR: one launch, in the form that backends print."""
