"""The cost model: what a launch does, and how long that takes on a card."""
