"""Pictures from the columns, with no display or GPU; and a window to show them in."""
