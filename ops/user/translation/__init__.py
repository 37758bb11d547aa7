"""From a Python function to staged code that means what the function means with NumPy.

Only what a table here lists is translated; anything else is refused by line. Where an answer could
differ as it runs, as when an index is out of bounds or a Python integer outgrows its register, the
kernel fails. A translated function has no side effects, so Python can then run it from the start.
"""
