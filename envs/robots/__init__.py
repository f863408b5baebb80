"""Tasks for real robots, whose models come with the `robots` extra."""
