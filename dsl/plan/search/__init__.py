"""The search for the schedule that the cost model likes best."""
