"""From text to a syntax tree, and back. Nothing here knows of types."""
