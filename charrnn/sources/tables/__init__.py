"""What the readers of tables share: finding the field in a grid of cells, or in nested rows."""
