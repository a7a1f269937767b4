"""How large a program may be. Each limit is far above real use, and keeps a refusal quick."""

FILE_BYTES = 2**20
STATEMENT_TOKENS = 20_000
NESTING = 200  # brackets and braces that are open at once
TREE_DEPTH = 2_000  # operators, calls and blocks around one operand, as written
VALUE_DEPTH = 4_000  # the same, once named values and functions are inlined
INLINED_STEPS = 20_000  # operations of `fn` bodies that one kernel inlines
PASSES = 1_024  # of all `for` loops in one kernel
TABLE_ENTRIES = 1_024
LITERAL_DIGITS = 1_000
LITERAL_BITS = 4_096  # of an integer that is made of literals
ERRORS = 20  # reported in one run
