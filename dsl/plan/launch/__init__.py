"""The legal forms of one launch: its unrolling, its tables and its tiles."""
