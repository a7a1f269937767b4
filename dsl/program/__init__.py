"""The typed Program that the checker produces, and the analyses that every later stage shares."""
