"""The Lark grammar of the .k language."""
