"""The scanner's parts. Readers are generators over one `Cursor`, and `yield` when they need more text."""
