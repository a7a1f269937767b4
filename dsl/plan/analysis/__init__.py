"""What the planner's steps ask of statements: where they touch memory, and how wide."""
