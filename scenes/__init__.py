"""The built-in tasks' scene files, and the schema that editors check them against."""
