"""How values are written where they cross a boundary."""
