"""Makes a float step graph smaller: pruning, 4-bit weights and nested widths, mended by distillation."""
