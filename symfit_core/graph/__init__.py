"""The operation graph: the one form in which every stage sees an expression."""
