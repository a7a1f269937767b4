"""A package, so that `backends` in a test is this folder and not the source folder of that name."""
