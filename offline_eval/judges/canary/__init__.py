"""The exact judge, for cases with secrets of their own."""
