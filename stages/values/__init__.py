"""From the text of a value to strict JSON."""
