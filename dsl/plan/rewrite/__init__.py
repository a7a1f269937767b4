"""Rewrites of a program's statements. Each lists what is legal with `Context.choose`, and never chooses."""
