"""The language server. It never imports torch."""
